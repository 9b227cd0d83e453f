"""Find the device plugin, and send it SIGHUP only when it will survive that.

SIGHUP makes NVIDIA's plugin read its config and ask the control daemon again. It dies of the
signal in its first moments, and exits if it refuses the config.
"""

import os
import signal
import time
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mpsd.config.model import Config
from mpsd.config.plugin import refusals
from mpsd.config.reader import read_config
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file, descriptors, procfs
from mpsd.host.child import ChildCall
from mpsd.host.process import MAY_NOT_SIGNAL, Process
from mpsd.status import Status
from mpsd.systemd import manager

SAFE_AGE_S = 1.0  # v0.20.0 needs 8 ms, or 40 ms under load; nothing shows when that is over
_SYSTEMCTL_TIMEOUT_S = 4.0


class WouldExitError(ConfigError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the device plugin is not signalled, because it would exit: {cause}")


class Plugin(NamedTuple):
    """How to find the plugin (`unit` or `process_name`), and what it will read."""

    unit: str | None
    process_name: str | None
    config_file: Path
    mig_strategy: str | None = None  # as on its command line


class Found(NamedTuple):
    pid: int
    stat: procfs.ProcessStat
    own_root: bool | None  # whether its --mps-root or MPS_ROOT has a value; None if it has neither
    root: str = ""  # that value, if it may be read

    @property
    def safe_at(self) -> float:
        """The uptime from which it survives the signal."""
        return self.stat.started_at + SAFE_AGE_S

    def root_for(self, config: Config | None) -> str:
        """What it hands to pods, if that is known. Even an empty MPS_ROOT beats the file."""
        return (config and config.mps_root) or "" if self.own_root is None else self.root

    def has_root(self, config: Config) -> bool:
        return bool(self.own_root or self.root_for(config))


def signal_plugin(plugin: Plugin) -> list[int]:
    """Have the plugin look again, and return the pids that were told. Blocks for a young one.

    Raises ConfigError if it would refuse its file, and HostError if it cannot be reached.
    """
    found = search(plugin).result()
    if not found:
        return []
    if (delay_s := max(process.safe_at for process in found) - procfs.uptime()) > 0:
        time.sleep(delay_s)
        found = search(plugin).result()  # whoever is young now has seen the change for itself
    found = survivors(found, accepted_config(plugin), plugin)
    return [process.pid for process in found if hang_up(process)]


def search(plugin: Plugin) -> ChildCall[list[Found]]:
    """In a child, because reading the command line of a process stuck in a driver can block."""
    return ChildCall(
        lambda: _search(plugin),
        what="the search for the device plugin",
        timeout_s=_SYSTEMCTL_TIMEOUT_S + 1,
        fix="look for processes in state D, and send the plugin SIGHUP by hand",
    )


def accepted_config(plugin: Plugin) -> Config:
    """What the plugin would read at this moment. Raises ConfigError if it would exit instead."""
    try:
        data = config_file.read_bytes(plugin.config_file, regular_only=True)
    except ConfigError as error:
        verdict: Config | str = str(error)
    else:
        verdict = _judge(data, plugin)
    if isinstance(verdict, str):
        raise WouldExitError(verdict)
    return verdict


def is_too_soon(config: Config, status: Status) -> bool:
    """It would offer whole GPUs, on which no job can start while they are exclusive."""
    return not config.wants_mps and (status.turning_off or any(d.pid for d in status.daemons))


def survivors(found: list[Found], config: Config, plugin: Plugin) -> list[Found]:
    """Those whose own flags suit an accepted config. Raises ConfigError if that leaves none."""
    suited = [process for process in found if not config.wants_mps or process.has_root(config)]
    if found and not suited:
        raise WouldExitError(
            f"{plugin.config_file}: it refuses MPS without a root; add flags.mpsRoot, or start "
            "the plugin with MPS_ROOT"
        )
    return suited


def hang_up(found: Found) -> bool:
    """Send SIGHUP. False if the process is gone, or might die of it."""
    if procfs.uptime() < found.safe_at:
        return False
    try:
        process = Process.attach(found.pid, found.stat.start_ticks)
        if process is None:
            return False
        with process:
            if process.send_signal(signal.SIGHUP):
                return True
        cause = f"not permitted; {MAY_NOT_SIGNAL}"
    except OSError as error:
        cause = f"{error.strerror}; {descriptors.FIX}"
    raise HostError(f"cannot signal the device plugin (pid {found.pid}): {cause}")


@lru_cache(maxsize=1)  # a refused file is looked at again and again
def _judge(data: bytes, plugin: Plugin) -> Config | str:
    path = plugin.config_file
    try:
        config = read_config(data, str(path))
    except ConfigError as error:
        return str(error)
    if not config.plugin_form:
        return f"{path}: not the plugin's own format; name the plugin's file with --plugin-config"
    return next(iter(refusals(config, plugin.mig_strategy)), config)


def _search(plugin: Plugin) -> list[Found]:
    found = []
    for pid in [_main_pid(plugin.unit)] if plugin.unit else procfs.pids():
        # The start time comes first: if the pid changes owner below, `hang_up` finds it gone.
        stat = procfs.stat(pid)
        # The plugin installs its handler before it first looks. A process without one, such as a
        # wrapper that has yet to exec it, has nothing to learn and would die.
        if stat is None or not procfs.handles(pid, signal.SIGHUP):
            continue
        if plugin.unit or _goes_by(pid, plugin.process_name):
            found.append(Found(pid, stat, *_own_root(pid)))
    return found


def _goes_by(pid: int, name: str | None) -> bool:
    """Any pod can take the name, so every match counts, and none can hide the plugin.

    All that an impostor gains is a signal that it has a handler for. Only root can register with
    the kubelet, so other users' processes are left out.
    """
    if procfs.uid(pid) not in (0, os.geteuid()):
        return False
    return [os.path.basename(word) for word in procfs.command_line(pid)[:1]] == [name]


def _own_root(pid: int) -> tuple[bool | None, str]:
    if (root := _given_root(pid)) is not None:
        return bool(root), root
    return None if procfs.environment(pid) else True, ""  # if we may not read it, assume the best


def _given_root(pid: int) -> str | None:
    """The plugin's --mps-root, or else its MPS_ROOT. Go takes a flag with one dash too."""
    words = [part for word in procfs.command_line(pid) for part in word.split("=", 1)]
    given = [value for flag, value in pairwise(words) if flag in ("--mps-root", "-mps-root")]
    return given[-1] if given else procfs.environment(pid).get("MPS_ROOT")


def _main_pid(unit: str) -> int:
    try:
        return manager.main_pid(unit, _SYSTEMCTL_TIMEOUT_S)
    except manager.SystemctlError as error:
        raise HostError(
            f"cannot ask systemctl for the main process of {unit}: {error.cause}; check "
            "--plugin-unit, or use --plugin-process where there is no systemd"
        ) from None
