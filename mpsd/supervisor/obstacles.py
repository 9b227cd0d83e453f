"""What can keep a daemon from starting. Each gives the reason to wait, or nothing."""

from mpsd.gpu.model import ComputeMode
from mpsd.spec import DaemonSpec
from mpsd.supervisor.hardware import RECENT_S, Hardware
from mpsd.supervisor.ports import Site
from mpsd.supervisor.tenure import Tenure


async def orphans(last: Tenure, grace_s: float) -> str:
    """A dead daemon's server still holds its GPUs. One that serves nobody is ended."""
    if occupants := await last.occupants(ask_daemon=False):
        return f"the last daemon's server is left to finish its work: {occupants}"
    stuck = await last.end_servers(grace_s) if last.servers else []
    return unkillable(stuck[0]) if stuck else ""


async def stranger(site: Site) -> str:
    who = await site.stranger()
    return (
        who and f"{who} runs a control daemon on this pipe directory; stop it, or what started it"
    )


def neighbour(hardware: Hardware, wanted: DaemonSpec) -> str:
    for gpu in wanted.gpus:
        if (owner := hardware.owner(gpu.uuid)) not in (None, wanted.resource):
            return f"GPU {gpu.index} is still with {owner}, which is draining"
    return ""


async def jobs(site: Site, hardware: Hardware, wanted: DaemonSpec) -> str:
    """An exclusive GPU takes one context, so no server could start beside an ordinary job."""
    node = await hardware.survey(max_age_s=RECENT_S)
    for gpu in node.gpus:
        exclusive = hardware.exclusive or gpu.compute_mode is ComputeMode.EXCLUSIVE_PROCESS
        if gpu.uuid in wanted.uuids and gpu.processes and exclusive:
            names = ", ".join(site.describe(process.pid) for process in gpu.processes[:5])
            return f"GPU {gpu.index} is in use by {names}; MPS starts when that has finished"
    return ""


def unkillable(pid: int) -> str:
    return f"pid {pid} has outlived SIGKILL, so it is stuck in the driver; reset the GPU or reboot"
