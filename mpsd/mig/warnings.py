"""What is odd about a layout that can be applied. Pure."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from mpsd.config.model import Config, MigRule
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu, is_slice
from mpsd.mig.plan import GpuPlan
from mpsd.mig.words import title
from mpsd.plan import Plan
from mpsd.plan.single import (
    plugin_single_fault,
    single_advice,
    single_fault,
    standalone_warnings,
    why_mig_invalid,
)


def warnings_of(
    config: Config,
    plans: Collection[GpuPlan],
    share: Callable[[tuple[Gpu, ...]], Plan],
    mig_strategy: str | None,
    *,
    standalone: bool,
    changed: Iterable[Gpu] = (),
) -> Iterator[str]:
    """`layout_warnings` of the config's layout under these flags, and what it would do to MPS.

    `share` plans as the supervisor would. `changed` has the GPUs whose steps are already taken,
    as they were before.
    """
    if config.mig is not None:  # else the plans are those of --disable, or have no steps
        strategy = config.effective_mig_strategy(mig_strategy)
        yield from layout_warnings(plans, strategy, config.mig.rules, standalone=standalone)
    before = {gpu.uuid: gpu for gpu in changed}
    try:
        now = share(tuple(before.get(plan.seen.gpu.uuid, plan.seen.gpu) for plan in plans))
    except ConfigError:  # not the layout's doing, and `mpsd plan` names it
        return
    try:
        then = share(tuple(plan.outcome for plan in plans))
    except ConfigError as error:
        yield f"mpsd will refuse this config once the layout is applied: {error}"
    else:
        served = {uuid for daemon in now.daemons for uuid in daemon.uuids}
        may_go_on = then.on_slices and any(_is_vague(plan, served) for plan in plans)
        if served and not (then.daemons or may_go_on):
            named = "the slices that sharing.mps names"
            other = f"make {named}" if then.on_slices else "name its slices under --standalone"
            fix = (
                f"keep {named}" if any(map(is_slice, served)) else f"leave a GPU whole, or {other}"
            )
            yield f"MPS will serve nothing once the layout is applied: {then.lack}; {fix}"


def _is_vague(plan: GpuPlan, served: Collection[str]) -> bool:
    """Its outcome lacks the slices, or the UUID and number of a served one that it may keep."""
    profiles = {piece.profile for piece in plan.seen.gpu.mig_devices if piece.uuid in served}
    kept = {name for wanted in plan.goal.layout or () if wanted.kept for name in wanted.slices}
    keeps = bool(plan.steps and profiles & kept)
    return keeps or plan.slices_unknown


def layout_warnings(
    plans: Collection[GpuPlan],
    mig_strategy: str,
    rules: Sequence[MigRule] = (),
    *,
    standalone: bool = False,
) -> Iterator[str]:
    for gpu in (plan.seen.gpu for plan in plans if plan.goal.unselected):
        model = f'device-filter: "0x{gpu.pci_device_id:08X}"' if gpu.pci_device_id else "no filter"
        yield (
            f"no item of the layout selects {title(gpu)}, so it is left as it "
            f"is; to manage it, add one with `devices: [{gpu.index}]` or {model}"
        )
    indices = {plan.seen.gpu.index for plan in plans}
    for rule in rules:
        if absent := ", ".join(str(index) for index in rule.devices or () if index not in indices):
            yield f"{rule.where}: `devices` has no effect for GPU {absent}: the driver lists none"
    for name in dict.fromkeys(plan.seen.gpu.name for plan in plans if plan.goal.unmatched):
        yield (
            f"no entry of mig.profile names the model and size of {name}, so it gets one "
            'whole-GPU instance; correct the entry, or add one with "1" if that is meant'
        )
    if standalone:
        yield from standalone_warnings((name for p in plans for name in p.slices), mig_strategy)
    elif mig_strategy == "single":
        yield from single_warnings(plans)


def single_warnings(plans: Collection[GpuPlan]) -> Iterator[str]:
    """`plugin_single_fault` of the outcome, as far as it is known."""
    gpus = [plan.outcome for plan in plans if not plan.slices_unknown]
    every = [plan.outcome for plan in plans]
    if not any(plan.steps for plan in plans):
        fault = plugin_single_fault(every)
    else:  # the driver tells a slice's engines only once it is there
        models = sorted({gpu.name for gpu in gpus if gpu.mig_devices})
        doubt = f"slices may differ between {' and '.join(models)}" if models[1:] else None
        fault = (why_mig_invalid(every, "single") and single_fault(gpus)) or doubt
    if fault:
        yield single_advice(f"with this layout {fault}")
