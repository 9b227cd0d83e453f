"""Ask systemd, through systemctl."""

import os
import subprocess
from typing import NamedTuple

from mpsd.errors import HostError
from mpsd.host.process import FROM_SYSTEMD

_TIMEOUT_S = 30


class SystemctlError(HostError):
    def __init__(self, arguments: tuple[str, ...], cause: str) -> None:
        command = " ".join(["systemctl", *arguments])
        super().__init__(f"`{command}` failed: {cause}; this needs root on a systemd host")
        self.cause = cause


class UnitState(NamedTuple):
    active: str  # as `systemctl is-active` prints it
    main_pid: int  # 0 if there is none


def is_running() -> bool:
    """Whether this machine was booted with systemd, which a chroot or a container was not."""
    return os.path.isdir("/run/systemd/system")


def version() -> int:
    return int(systemctl("--version").split()[1])


def state_of(unit: str) -> UnitState:
    shown = systemctl("show", "--property=ActiveState,MainPID", "--", unit)
    values = dict(line.split("=", 1) for line in shown.splitlines())
    return UnitState(values["ActiveState"], int(values.get("MainPID", 0)))


def main_pid(unit: str, timeout_s: float = _TIMEOUT_S) -> int:
    """0 if the unit is not running, or does not exist."""
    arguments = ("show", "--property=MainPID", "--value", "--", unit)
    if not (shown := systemctl(*arguments, timeout_s=timeout_s).strip()).isdecimal():
        raise SystemctlError(arguments, "it is not a service")
    return int(shown)


def systemctl(*arguments: str, timeout_s: float = _TIMEOUT_S) -> str:
    try:
        done = subprocess.run(
            ["systemctl", *arguments],
            env={k: v for k, v in os.environ.items() if not k.startswith(FROM_SYSTEMD)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout_s,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().partition("\n")[0] or f"exit status {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"no answer within {timeout_s:g} s"
    except OSError as error:
        cause = str(error.strerror)
    else:
        return done.stdout
    raise SystemctlError(arguments, cause)
