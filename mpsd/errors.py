"""Errors for the person on call. The type says whose fault it was; the text, cause and fix."""

import errno

_TO_RUN = {
    errno.ENOENT: "check its name, PATH, and a script's #! line",
    errno.EACCES: "name a file that this user may execute",
    errno.ENOEXEC: "begin a script with a #! line, or name its interpreter",
}

LOOK_FOR_XIDS = "look for NVRM and Xid lines in `dmesg`"


class MpsdError(Exception):
    """A failure that is reported in one line, without a traceback."""

    exit_code = 1


class ConfigError(MpsdError):
    """The config or the command line is refused. Retrying does not help."""

    exit_code = 2


class HostError(MpsdError):
    """The node lacks something or refuses it. It may pass, so the supervisor retries."""


def cannot_run(program: str, cause: OSError) -> MpsdError:
    """For a user's command, with the exit code that a shell would give."""
    fix = _TO_RUN.get(cause.errno or 0, "check the command, and this user's limits")
    error = MpsdError(f"cannot run {program!r}: {cause.strerror}; {fix}")
    error.exit_code = 127 if cause.errno == errno.ENOENT else 126
    return error
