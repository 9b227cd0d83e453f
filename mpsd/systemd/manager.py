"""Ask systemd, through systemctl."""

import os
import subprocess
from typing import NamedTuple

from mpsd.errors import HostError

_TIMEOUT_S = 30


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


def systemctl(*arguments: str) -> str:
    command = ["systemctl", *arguments]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().partition("\n")[0] or f"exit status {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"no answer within {_TIMEOUT_S} s"
    except OSError as error:
        cause = str(error.strerror)
    else:
        return done.stdout
    raise HostError(f"`{' '.join(command)}` failed: {cause}; this needs root on a systemd host")
