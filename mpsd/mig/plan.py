"""The steps from what a GPU has to what it should have. Pure. A GPU that is right has none."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from mpsd import keep_released_names
from mpsd.config.model import MigSettings
from mpsd.gpu.model import Gpu, MigDevice
from mpsd.gpu.partitions import ComputeInstance, GpuInstance, MigGpu
from mpsd.mig.goal import Goal, goal_for
from mpsd.mig.placement import Wanted
from mpsd.mig.words import tally

keep_released_names(__name__)


class Action(Enum):
    ENABLE = auto()
    DISABLE = auto()
    DESTROY_COMPUTE = auto()
    DESTROY_INSTANCE = auto()
    CREATE_COMPUTE = auto()
    CREATE_INSTANCE = auto()  # with its compute instances
    # These two are only shown: no call carries them out.
    AWAIT_RESET = auto()
    AWAIT_PROFILES = auto()


class Step(NamedTuple):
    action: Action
    text: str
    instance_id: int = 0
    compute_id: int = 0
    profile_id: int = 0
    compute: tuple[int, ...] = ()  # the size of each compute instance to create
    place: tuple[int, int] | None = None  # its start and size; None leaves it to the driver


class GpuPlan(NamedTuple):
    seen: MigGpu
    goal: Goal
    steps: tuple[Step, ...]
    obstacle: str | None = None  # why the steps may not be taken now, and what to do about it

    @property
    def instances(self) -> list[str]:
        """The profile of each GPU instance once the steps are taken."""
        if self.goal.layout is not None:
            return [wanted.profile.name for wanted in self.goal.layout]
        return [instance.profile.name for instance in self.seen.instances if self.mig_on]

    @property
    def slices(self) -> list[str]:
        """The same for each slice. They differ where a GPU instance is split."""
        return [device.profile for device in self._next_devices()]

    @property
    def slices_unknown(self) -> bool:
        """It is to get some, but which cannot be told yet. Meanwhile it keeps any that it has."""
        return self.goal.profiles_unknown and not self.slices

    @property
    def mig_on(self) -> bool:
        """Once the steps are taken."""
        return self.seen.gpu.mig_enabled if self.goal.enabled is None else self.goal.enabled

    @property
    def outcome(self) -> Gpu:
        """The GPU once the steps are taken."""
        then = self.seen.gpu._replace(mig_enabled=self.mig_on, mig_devices=self._next_devices())
        return then if self.steps else self.seen.gpu

    def _next_devices(self) -> tuple[MigDevice, ...]:
        """Those of a layout have no engines yet, and made-up UUIDs."""
        gpu = self.seen.gpu
        if self.goal.layout is None:
            return gpu.mig_devices if self.mig_on else ()
        sizes = ((wanted.profile, size) for wanted in self.goal.layout for size in wanted.compute)
        return tuple(
            MigDevice(p.slice_name(size), _made_up_uuid(gpu, at), p.memory_mib, p.slices, size)
            for at, (p, size) in enumerate(sizes)
        )

    @property
    def awaits_reset(self) -> bool:
        return bool(self.steps) and self.steps[0].action is Action.AWAIT_RESET

    @property
    def actionable(self) -> bool:
        return bool(self.steps) and not (self.obstacle or self.awaits_reset)


class Planner(NamedTuple):
    """The settings, and what the driver cannot say about the node."""

    settings: MigSettings | None
    disable: bool = False
    resets_required: Collection[str] = ()  # UUIDs whose pending mode is known to need a reset
    daemons: Mapping[str, str] = {}  # by UUID, the MPS daemon that serves it
    names: Mapping[int, str] = {}  # by pid, as it should be shown
    why_users_are_hidden: str = "; run as root, on the host"  # ends a sentence, with the fix
    yielding: Collection[int] = ()  # MPS servers that the supervisor will end when it is asked
    holders: Mapping[str, Sequence[str]] = {}  # by UUID: who has a share, or another mpsd
    why_holders_are_unknown: str = ""  # with the fix

    def plan(self, seen: MigGpu) -> GpuPlan:
        """Raises ConfigError if the GPU cannot be cut up as asked."""
        goal = goal_for(seen, self.settings, disable=self.disable)
        steps = tuple(_steps(seen, goal, seen.gpu.uuid in self.resets_required))
        return GpuPlan(seen, goal, steps, self._obstacle(seen, steps) if steps else None)

    def users(self, seen: MigGpu) -> list[str]:
        gpu = seen.gpu
        users = [self.names.get(pid, f"pid {pid}") for pid in seen.pids if pid not in self.yielding]
        users += dict.fromkeys(self.holders.get(gpu.uuid, ()))
        return [self.daemons[gpu.uuid], *users] if gpu.uuid in self.daemons else users

    def why_users_are_unknown(self, seen: MigGpu, called: str, *, disturbs: bool = True) -> str:
        """With the fix. Hidden processes matter only to a change that `disturbs` them."""
        hidden = f"the driver does not say who uses {called}{self.why_users_are_hidden}"
        return self.why_holders_are_unknown or (hidden if disturbs and seen.may_hide_users else "")

    def _obstacle(self, seen: MigGpu, steps: tuple[Step, ...]) -> str | None:
        if users := self.users(seen):
            fix = "run `mpsd stop`" if seen.gpu.uuid in self.daemons else "drain the GPU"
            return f"it is in use by {', '.join(users)}; {fix}, then apply again"
        disturbs = any(_may_disturb(seen, step) for step in steps)
        if doubt := self.why_users_are_unknown(seen, "it", disturbs=disturbs):
            return doubt
        if seen.gpu.mig_enabled and steps[-1].action is Action.AWAIT_PROFILES:
            return (
                "the driver lists no MIG profile for it, or no place for one; run as root, and "
                "compare with `nvidia-smi mig -lgipp`"
            )
        return None


def _made_up_uuid(gpu: Gpu, place: int) -> str:
    """Unique in its first digits, as a real one is, since a daemon is named after those."""
    return f"MIG-{gpu.index:06}{place:02}-0000-0000-0000-000000000000"


def _may_disturb(seen: MigGpu, step: Step) -> bool:
    """The driver would protect a busy slice, but not the idle ones removed before it. And a mode
    that it refuses for now stays pending, to take effect at the next reset."""
    change_of_mode = Action.DISABLE if seen.gpu.mig_enabled else Action.ENABLE
    return step.action in (Action.DESTROY_COMPUTE, change_of_mode)


def _steps(seen: MigGpu, goal: Goal, reset_required: bool) -> Iterator[Step]:
    if goal.enabled is False:
        for instance in seen.instances:
            yield from _destroy(instance, "MIG is to be off")
    if goal.enabled is not None:
        yield from _set_mode(seen, goal.enabled, reset_required)
    if goal.profiles_unknown:
        yield Step(Action.AWAIT_PROFILES, "create its instances, once the driver lists profiles")
    if goal.layout is not None:
        yield from _clear_the_way(seen, goal.layout)
        yield from _build(goal.layout)


def _clear_the_way(seen: MigGpu, layout: Sequence[Wanted]) -> Iterator[Step]:
    asked = tally(wanted.profile.name for wanted in layout)
    kept = [wanted.existing for wanted in layout]
    to_create = [wanted.profile for wanted in layout if wanted.existing is None]
    for instance in (each for each in seen.instances if each not in kept):
        if instance.profile in to_create:
            yield from _destroy(instance, "the others fit only if it moves")
        else:
            yield from _destroy(
                instance, f"it is not one of {asked}" if layout else "none is wanted"
            )


def _build(layout: Sequence[Wanted]) -> Iterator[Step]:
    for wanted in layout:
        if instance := wanted.existing:
            yield from _refill(instance, wanted)
    made = Counter(wanted.profile for wanted in layout if wanted.existing)
    total = Counter(wanted.profile for wanted in layout)
    for wanted in (each for each in layout if each.existing is None):
        profile = wanted.profile
        made[profile] += 1
        text = f"create {profile.name} ({made[profile]} of {total[profile]})"
        place = None if wanted.start is None else (wanted.start, profile.size)
        if place:
            text += f" at memory slice {wanted.start}"
        if wanted.slices != [profile.name]:
            text += f", split into {', '.join(wanted.slices)}"
        yield Step(Action.CREATE_INSTANCE, text, 0, 0, profile.id, wanted.compute, place)


def _refill(instance: GpuInstance, wanted: Wanted) -> Iterator[Step]:
    whole = wanted.slices == [instance.profile.name]
    reason = "it does not fill its GPU instance" if whole else "that is to be split otherwise"
    yield from _remove_compute(
        instance, (e for e in instance.compute if e not in wanted.kept), reason
    )
    for size in wanted.missing:
        what = "the compute instance of" if whole else f"{instance.profile.slice_name(size)} in"
        text = f"create {what} {_name(instance)}"
        yield Step(Action.CREATE_COMPUTE, text, instance.id, compute=(size,))


def _set_mode(seen: MigGpu, enabled: bool, reset_required: bool) -> Iterator[Step]:
    action, word = (Action.ENABLE, "on") if enabled else (Action.DISABLE, "off")
    if seen.gpu.mig_enabled == enabled:
        if seen.pending_enabled != enabled:
            yield Step(action, f"keep MIG mode {word}: the next reset would change it")
    elif seen.pending_enabled == enabled and reset_required:
        yield Step(Action.AWAIT_RESET, f"reset the GPU or reboot: MIG mode is pending {word}")
    else:
        yield Step(action, f"turn MIG mode {word}")


def _destroy(instance: GpuInstance, reason: str) -> Iterator[Step]:
    yield from _remove_compute(instance, instance.compute, "its GPU instance is to go")
    yield Step(Action.DESTROY_INSTANCE, f"remove {_name(instance)}: {reason}", instance.id)


def _remove_compute(
    instance: GpuInstance, unwanted: Iterable[ComputeInstance], reason: str
) -> Iterator[Step]:
    for compute in unwanted:
        text = f"remove compute instance {compute.id} of {_name(instance)}: {reason}"
        yield Step(Action.DESTROY_COMPUTE, text, instance.id, compute.id)


def _name(instance: GpuInstance) -> str:
    return f"GPU instance {instance.id} ({instance.profile.name})"
