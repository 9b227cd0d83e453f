"""Checks what offers the shares to the kubelet."""

import os
from pathlib import Path

from mpsd.doctor.check_neighbours import root_inside, sees_root
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Findings, fail, ok, shell, skip, warn
from mpsd.root.served import STARTING, read_served
from mpsd.stock_plugin.process import search
from mpsd.text import count


def check_plugins(facts: NodeFacts) -> Findings:
    """mpsd's own say what is wrong with them. NVIDIA's has to be looked at."""
    servers = read_served(facts.layout)
    for command, served in servers.items():
        again = facts.mpsd(command, "--check") + "  # passes once that is mended"
        for problem in served.problems:
            yield (warn if problem == STARTING else fail)(f"mpsd {command}: {problem}", again)
        if not served.problems:
            yield ok(f"mpsd {command} serves {count(len(served.uuids), 'device')}")
    if not (servers and facts.settings.standalone):
        yield from check_plugin(facts)


def check_plugin(facts: NodeFacts) -> Findings:
    settings, root = facts.settings, facts.layout.root
    if settings.standalone or not facts.wants_mps:
        yield skip("--standalone" if settings.standalone else "MPS is off")
        return
    found = search(settings.plugin).result()
    if not found:
        yield skip(f"{settings.plugin.unit or settings.plugin.process_name} is not running")
    for process in found:
        pid, handed = process.pid, process.root_for(facts.config)
        who = f"the device plugin (pid {pid})"
        if not os.access(f"/proc/{pid}/root", os.X_OK):
            yield skip(f"only root can see the mounts of {who}")
        elif not sees_root(pid, facts):
            yield fail(
                f"{who} does not see {root} at {root_inside(pid)}, so it finds no daemon; mount "
                "it there, and restart the plugin if the directory has been made anew",
                f"systemctl edit {shell(settings.plugin.unit)}  "
                f"# add BindPaths={shell(root)}:{root_inside(pid)}"
                if settings.plugin.unit
                else f"findmnt --task {pid} {root_inside(pid)}  "
                "# then correct the hostPath or BindPaths",
            )
        elif handed and _differ(Path(f"/proc/1/root/{handed}"), root):
            setting, file = "flags.mpsRoot", settings.saved_as or settings.config_file
            fix = shell("grep", "-in", "mpsRoot", file) + "  # correct that line"
            if process.root:
                setting = "--mps-root"
                fix = f"systemctl status {pid}  # names its unit or pod; correct --mps-root there"
            yield fail(
                f"{who} has {setting} {handed}, so pods get a pipe directory with no daemon in it",
                fix,
            )
        else:
            yield ok(f"{who} sees this root")


def _differ(on_host: Path, root: Path) -> bool:
    try:
        return not on_host.samefile(root)
    except OSError as error:
        return isinstance(error, FileNotFoundError)  # a refusal proves nothing
