"""Errors for the person on call. The type says whose fault it was; the text, cause and fix."""


class MpsdError(Exception):
    """A failure that is reported in one line, without a traceback."""

    exit_code = 1


class ConfigError(MpsdError):
    """The config or the command line is refused. Retrying does not help."""

    exit_code = 2


class HostError(MpsdError):
    """The node lacks something or refuses it. It may pass, so the supervisor retries."""
