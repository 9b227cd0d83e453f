"""Where on a GPU each wanted slice goes. Pure.

A GPU instance may start only at certain memory slices, so creating a mixed layout first come,
first served can fail although it fits. A GPU has at most eight, so every arrangement is tried.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from mpsd.gpu.partitions import ComputeInstance, GpuInstance, MigProfile, media_conflict


class Wanted(NamedTuple):
    """One GPU instance of a layout."""

    profile: MigProfile
    compute: tuple[int, ...]  # the size of each compute instance, largest first
    start: int | None = None  # None leaves it to the driver
    existing: GpuInstance | None = None

    @property
    def slices(self) -> list[str]:
        return [self.profile.slice_name(size) for size in self.compute]

    @property
    def kept(self) -> list[ComputeInstance]:
        """Those of the existing compute instances that stay."""
        present = self.existing.compute if self.existing else ()
        if self.compute == (self.profile.slices,) and len(present) > 1:
            return []
        missing, kept = list(self.compute), []
        for each in present:
            if each.slices in missing:
                missing.remove(each.slices)
                kept.append(each)
        # Only the smallest is sure to fit in whatever gaps are left.
        return kept if set(missing) <= {1} else []

    @property
    def missing(self) -> list[int]:
        return list((Counter(self.compute) - Counter(e.slices for e in self.kept)).elements())


def arrange(
    slices: Mapping[MigProfile, Sequence[int]], existing: Sequence[GpuInstance]
) -> tuple[Wanted, ...] | None:
    """Given each profile's compute sizes, the arrangement that keeps most. None if none fits."""
    present = {(each.profile, each.start): each for each in existing}
    groupings = (
        [
            [Wanted(profile, group) for group in groups]
            for groups in sorted(_groupings(sorted(sizes, reverse=True), profile.slices))
            if len(groups) <= profile.max_count
        ]
        for profile, sizes in slices.items()
    )
    arrangements = (
        tuple(
            each._replace(existing=present.get((each.profile, each.start or 0))) for each in placed
        )
        for choice in product(*groupings)
        for placed in _placements([each for instances in choice for each in instances])
    )
    possible = (each for each in arrangements if not media_conflict([e.profile for e in each]))
    return max(possible, key=_merit, default=None)


def _merit(layout: Sequence[Wanted]) -> tuple[int, ...]:
    """Slices that keep their UUID, then as few GPU instances as mig-parted would make."""
    return (
        sum(len(each.kept) for each in layout),
        -len(layout),
        sum(each.existing is not None for each in layout),
    )


def _groupings(sizes: Sequence[int], room: int) -> set[tuple[tuple[int, ...], ...]]:
    """Each way to deal compute instances out to GPU instances of this size."""
    ways: set[tuple[tuple[int, ...], ...]] = {()}
    for size in sizes:
        ways = {
            tuple(sorted((*way[:index], (*group, size), *way[index + 1 :]), reverse=True))
            for way in ways
            for index, group in enumerate((*way, ()))
            if sum(group) + size <= room
        }
    return ways


def _placements(
    wanted: Sequence[Wanted], placed: tuple[Wanted, ...] = (), taken: int = 0
) -> Iterator[tuple[Wanted, ...]]:
    if not wanted:
        yield placed
        return
    profile, compute = wanted[0].profile, wanted[0].compute
    twins = [e.start or 0 for e in placed if (e.profile, e.compute) == (profile, compute)]
    for start in profile.starts:
        cells = (2**profile.size - 1) << start
        if not cells & taken and start > max(twins, default=-1):  # swapping twins changes nothing
            here = wanted[0]._replace(start=start)
            yield from _placements(wanted[1:], (*placed, here), taken | cells)
