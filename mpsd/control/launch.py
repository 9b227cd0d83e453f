"""Starting a control daemon as a child of this process."""

import os
from collections.abc import Mapping
from pathlib import Path

from mpsd.control import binary, directories, identity
from mpsd.control.identity import Identity
from mpsd.errors import HostError
from mpsd.host import descriptors, files
from mpsd.host.process import Process
from mpsd.root.layout import ResourceLayout, root_error
from mpsd.spec import DaemonSpec


def command(
    program: Path, paths: ResourceLayout, spec: DaemonSpec
) -> tuple[list[str], dict[str, str]]:
    """All that a daemon learns of its spec at the start: its arguments and its environment."""
    argv = [str(program), "-f", *([binary.MULTI_USER_FLAG] if spec.multi_user else [])]
    return argv, binary.daemon_environment(program, paths, spec)


def launch(
    program: Path, paths: ResourceLayout, spec: DaemonSpec, inherited: Mapping[str, str]
) -> tuple[Process, Identity]:
    """In directories that have been prepared. Raises HostError."""
    try:
        directories.clear_daemon_files(paths.pipe_dir)
        # A file, because the daemon must outlive us and freezes on a pipe that nobody drains.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | files.UNTRUSTED
        output = os.open(paths.control_log, flags, 0o644)
    except OSError as error:
        raise root_error(f"prepare {paths.base}", error) from None
    try:
        argv, environment = command(program, paths, spec)
        process = Process.spawn(argv, {**inherited, **environment}, output=output)
    except OSError as error:
        raise HostError(
            f"cannot run {program}: {error.strerror}; reinstall the driver's MPS programs, "
            "or correct --control-binary"
        ) from None
    finally:
        os.close(output)
    descriptors.lift_limit(process.pid)  # a server needs many
    found = identity.identify(process.pid, str(paths.pipe_dir))
    if found is None:
        with process:
            process.kill()
        raise HostError(f"cannot read /proc/{process.pid}; mount this PID namespace's /proc")
    return process, found
