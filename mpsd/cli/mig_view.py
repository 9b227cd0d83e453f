"""What the `mig` commands print."""

import json
from collections.abc import Sequence

from mpsd.gpu.model import Gpu
from mpsd.mig.plan import GpuPlan, Planner
from mpsd.mig.words import tally, title
from mpsd.text import count, printable, table


def say(line: str) -> None:
    print(printable(line), flush=True)


def show_plan(plans: Sequence[GpuPlan], warnings: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"gpus": list(map(_plan_json, plans)), "warnings": warnings}, indent=2))
        return
    for plan in plans:
        say(f"{title(plan.seen.gpu)}: {_target(plan)}, because {plan.goal.reason}")
        for step in plan.steps:
            say(f"  {step.text}")
        if plan.obstacle:
            say(f"  not now: {plan.obstacle}")
    due = sum(bool(plan.steps) for plan in plans)
    say(f"{count(due, 'GPU')} to change." if due else "Nothing to change.")


def show_status(
    plans: Sequence[GpuPlan], planner: Planner, warnings: Sequence[str], *, as_json: bool
) -> None:
    if as_json:
        gpus = [_status_json(plan, planner) for plan in plans]
        print(json.dumps({"gpus": gpus, "warnings": warnings}, indent=2))
        return
    rows = (
        (
            plan.seen.gpu.index,
            plan.seen.gpu.name,
            _mode(plan),
            tally(device.profile for device in plan.seen.gpu.mig_devices),
            state(plan),
            ", ".join(planner.users(plan.seen)) or "-",
        )
        for plan in plans
    )
    print(table(("GPU", "MODEL", "MIG", "SLICES", "STATE", "USED BY"), rows), flush=True)


def state(plan: GpuPlan) -> str:
    if plan.goal.enabled is None:
        return "unmanaged"
    return "needs-reset" if plan.awaits_reset else "differs" if plan.steps else "applied"


def _target(plan: GpuPlan) -> str:
    if plan.goal.layout is not None:
        return tally(plan.slices) if plan.slices else "MIG on, with no slices"
    return {None: "left alone", True: "MIG on", False: "MIG off"}[plan.goal.enabled]


def _mode(plan: GpuPlan) -> str:
    gpu, words = plan.seen.gpu, ("off", "on")
    if not gpu.mig_capable:
        return "-"
    pending = plan.seen.pending_enabled
    return words[gpu.mig_enabled] + (f", pending {words[pending]}" * (pending != gpu.mig_enabled))


def _identity(gpu: Gpu) -> dict[str, object]:
    return {"index": gpu.index, "uuid": gpu.uuid, "name": gpu.name}


def _plan_json(plan: GpuPlan) -> dict[str, object]:
    return _identity(plan.seen.gpu) | {
        "instances": plan.instances,
        "slices": plan.slices,
        "steps": [step.text for step in plan.steps],
        "reason": plan.goal.reason,
        "obstacle": plan.obstacle,
    }


def _status_json(plan: GpuPlan, planner: Planner) -> dict[str, object]:
    gpu = plan.seen.gpu
    return _identity(gpu) | {
        "capable": gpu.mig_capable,
        "enabled": gpu.mig_enabled,
        "pending_enabled": plan.seen.pending_enabled,
        "state": state(plan),
        "instances": [instance.profile.name for instance in plan.seen.instances],
        "slices": [{"profile": each.profile, "uuid": each.uuid} for each in gpu.mig_devices],
        "used_by": planner.users(plan.seen),
    }
