"""Look at the node and plan for it, changing nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Gpu
from mpsd.gpu.partitions import MigGpu, MigNode
from mpsd.host import files, procfs
from mpsd.host.pid_namespace import HOW_TO_JOIN, in_host_pid_namespace
from mpsd.mig import nvml
from mpsd.mig.plan import Planner
from mpsd.mig.record import StateDir
from mpsd.root.layout import Layout


class Host(NamedTuple):
    layout: Layout
    state: StateDir
    driver_timeout_s: float

    def survey(self) -> MigNode:
        return call_driver(nvml.survey, self.driver_timeout_s).result()

    def inform(self, planner: Planner, gpus: Sequence[MigGpu]) -> Planner:
        """Add what the driver cannot say."""
        if not in_host_pid_namespace():
            why = f", since mpsd is outside the host's PID namespace; {HOW_TO_JOIN}"
            planner = planner._replace(why_users_are_hidden=why)
        return planner._replace(
            resets_required=self.state.load().resets_required(gpus, procfs.boot_id()),
            daemons=self._mps_daemons([seen.gpu for seen in gpus]),
            names={pid: procfs.describe(pid) for seen in gpus for pid in seen.pids},
        )

    def _mps_daemons(self, gpus: Sequence[Gpu]) -> dict[str, str]:
        """A daemon without clients has no server, so the driver does not list it."""
        daemons: dict[str, str] = {}
        for resource in self.layout.resources_on_disk():
            pid = files.lock_holder_at(self.layout.of(resource).control_lock)
            if pid is not None:
                visible = procfs.environment(pid).get("CUDA_VISIBLE_DEVICES", "").split(",")
                name = f"the MPS daemon of {resource}" + (f" (pid {pid})" if pid else "")
                for word in visible:
                    # One that does not name its GPUs by UUID, as NVIDIA's, may serve any of them.
                    served = [gpu for gpu in gpus if _names(word.strip(), gpu)] or gpus
                    daemons |= {gpu.uuid: name for gpu in served}
        return daemons


def _names(word: str, gpu: Gpu) -> bool:
    """Whether it is the UUID of the GPU or of a slice of it. A Jetson's has no GPU- in NVML."""
    uuids = (gpu.uuid, f"GPU-{gpu.uuid}", *(device.uuid for device in gpu.mig_devices))
    abbreviated = word.startswith(("GPU-", "MIG-"))
    return any(uuid.startswith(word) if abbreviated else uuid == word for uuid in uuids)
