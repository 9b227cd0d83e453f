"""GPUs and slices, as messages name them."""

from collections import Counter
from collections.abc import Iterable

from mpsd.gpu.model import Gpu
from mpsd.plan.devices import name_gpus


def title(gpu: Gpu) -> str:
    return name_gpus([gpu])


def tally(profiles: Iterable[str]) -> str:
    """As in "2 x 1g.5gb, 1 x 3g.20gb"."""
    return ", ".join(f"{number} x {name}" for name, number in Counter(profiles).items()) or "none"
