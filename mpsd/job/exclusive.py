"""Whether someone else has one of a private daemon's GPUs in exclusive mode.

Only the steward can ask, before its daemon starts: a later rank would find its own step there. Nor
can such a GPU be left out of the plan, since ranks find their daemon by its GPUs.
"""

from mpsd.control import identity
from mpsd.control.neighbours import daemon_suspects
from mpsd.errors import HostError
from mpsd.gpu import visible
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.job.plan import STEP_GPUS, JobPlan
from mpsd.plan.devices import name_devices


def refuse_if_taken(plan: JobPlan) -> None:
    """Such a GPU takes one server: ours would fail, or lock out another daemon's clients."""
    otherwise = f"or pick another GPU with {visible.VARIABLE}"
    if len(plan.devices) > len(plan.share.daemon_gpus or [plan.share.uuid]):
        otherwise = f"or list only the step's other GPUs in {STEP_GPUS} and {visible.VARIABLE}"
    for device in plan.devices:
        if device.gpu.compute_mode is not ComputeMode.EXCLUSIVE_PROCESS:
            continue
        held = f"{name_devices([device])} is in compute mode EXCLUSIVE_PROCESS, and held by"
        for seen in filter(None, map(identity.sight, daemon_suspects())):
            if seen.may_use([device.uuid], [device.gpu]):
                raise HostError(
                    f"{held} the control daemon with pid {seen.identity.pid}; run the command as a "
                    f"client of that, {otherwise}"
                )
        for pid in device.gpu.jobs_in_the_way([device.uuid], sets_mode=False):
            raise HostError(f"{held} {procfs.describe(pid)}; wait for its end, {otherwise}")
