import errno
import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from mpsd.control.commands import BusyError
from mpsd.control.front_end import FrontEnd
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file, procfs
from mpsd.host.output import write_output
from mpsd.root.layout import Layout, root_error


@contextmanager
def none_to_spare():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_process_is_not_taken_for_dead():
    with pytest.raises(OSError, match="Too many open files"), none_to_spare():
        procfs.is_alive(os.getpid())


def test_the_config_is_not_blamed():
    with pytest.raises(ConfigError, match="open files; raise the limit"), none_to_spare():
        config_file.read_bytes(Path(__file__))


def test_the_driver_is_not_blamed(tmp_path):
    call = FrontEnd(Path("/bin/true"), Layout(tmp_path).of("nvidia.com/gpu"), 1).tell([])
    with pytest.raises(BusyError, match="open files; raise the limit"), none_to_spare():
        call.send(None)


def test_an_output_file_s_directory_is_not_blamed(tmp_path):
    with pytest.raises(HostError, match="open files; raise the limit"), none_to_spare():
        write_output(tmp_path / "labels", "text")


def test_the_root_is_not_blamed():
    error = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    assert "open files; raise the limit" in str(root_error("write status.json", error))
