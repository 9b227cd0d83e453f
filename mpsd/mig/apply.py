"""Carry out the plan, GPU by GPU. Each run starts from what the driver says, so any may be cut."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from mpsd import keep_released_names
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Gpu
from mpsd.gpu.partitions import MigNode
from mpsd.host import procfs
from mpsd.mig import nvml
from mpsd.mig.node import Host
from mpsd.mig.plan import GpuPlan, Planner, Step
from mpsd.mig.supervisor import supervisor_aside
from mpsd.mig.words import title

keep_released_names(__name__)


class Applied(NamedTuple):
    node: MigNode  # as read back afterwards
    planner: Planner
    changed: bool
    problems: dict[str, MpsdError]  # by UUID

    def review(self) -> tuple[list[GpuPlan], list[MpsdError]]:
        """Plan again on what was read back: a GPU is done only if it has no step left."""
        plans: list[GpuPlan] = []
        problems: list[MpsdError] = [HostError(fault) for fault in self.node.faults]
        for seen in self.node.gpus:
            try:
                plans.append(plan := self.planner.plan(seen))
            except ConfigError as error:
                problems.append(error)
                continue
            if plan.steps and not plan.awaits_reset:
                cause = self.problems.get(seen.gpu.uuid) or plan.obstacle
                undone = f"a step is left ({plan.steps[0].text}); stop whatever else manages MIG"
                problems.append(HostError(f"{title(seen.gpu)}: {cause or undone}"))
        return plans, problems


def apply(host: Host, planner: Planner, report: Callable[[Gpu, Step], None]) -> Applied:
    """Raises ConfigError before any GPU is touched, if one cannot be cut up as asked."""
    with host.state.locked(), ExitStack() as meanwhile:
        node, boot_id, record = host.survey(), procfs.boot_id(), host.state.load()
        planner = host.inform(planner, node.gpus)
        due = [plan for plan in map(planner.plan, node.gpus) if plan.actionable]
        uuids = [plan.seen.gpu.uuid for plan in due]
        if meanwhile.enter_context(supervisor_aside(host.layout, uuids)):
            planner = host.inform(planner, node.gpus, aside=True)  # each step looks again
        pending = record.resets_required(node.gpus, boot_id)
        pending |= record.out_of_sight(node.gpus, boot_id)
        problems: dict[str, MpsdError] = {}
        changed = False
        for plan in due:
            gpu = plan.seen.gpu
            change = partial(nvml.change, gpu.uuid, gpu.index, planner.plan)
            try:
                for _ in ("the mode", "the instances"):
                    progress = call_driver(change, host.driver_timeout_s).result()
                    changed |= bool(progress.done)
                    for step in progress.done:
                        report(gpu, step)
                    if progress.problem:
                        raise HostError(progress.problem)
                    if progress.reset_required:
                        pending[gpu.uuid] = bool(plan.goal.enabled)
                    if not progress.unfinished:
                        break
            except (ConfigError, HostError) as error:
                problems[gpu.uuid] = error

        if due:
            node = host.survey()
        settled = {s.gpu.uuid for s in node.gpus if s.pending_enabled == s.gpu.mig_enabled}
        pending = {uuid: mode for uuid, mode in pending.items() if uuid not in settled}
        if (updated := record.after_apply(node.gpus, pending, boot_id)) != record:
            host.state.save(updated)
        return Applied(node, host.inform(planner, node.gpus), changed, problems)
