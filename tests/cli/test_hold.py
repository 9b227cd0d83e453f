"""What `mpsd hold` passes on to `mpsd stop`."""

import pytest

from mpsd.cli import hold
from mpsd.cli.main import command_parser


@pytest.mark.parametrize(("typed", "seconds"), [("0.00001", 1e-5), ("1m", 60), ("99999d", 1e9 - 1)])
def test_stop_reads_the_timeout_that_hold_was_given(monkeypatch, typed, seconds):
    monkeypatch.setattr(hold, "hold", lambda layout, binary, log_format, flags: flags)
    flags = hold.execute(command_parser("hold").parse_args(["--stop-timeout", typed]))
    assert command_parser("stop").parse_args(flags).stop_timeout == seconds
