import argparse

import pytest

from mpsd.cli.parser import listen_address


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("9410", "127.0.0.1"),
        (":9410", "127.0.0.1"),
        ("localhost:9410", "127.0.0.1"),
        ("0.0.0.0:9410", "0.0.0.0"),
        ("[::1]:9410", "::1"),
    ],
)
def test_it_is_loopback_unless_an_address_is_given(text, host):
    assert listen_address(text) == (host, 9410)


@pytest.mark.parametrize(
    "text", ["", ":", ":0", ":65536", "node:1", "::1:80", "1.2.3:80", "1.2.3.4"]
)
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(argparse.ArgumentTypeError, match="such as 9410"):
        listen_address(text)
