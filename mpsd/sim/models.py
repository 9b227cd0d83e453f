"""The GPUs that can be simulated. A real node's profiles always come from its driver.

Profile names and counts are NVIDIA's. A slice's exact memory and engine counts are approximate.
"""

from typing import NamedTuple

from mpsd.gpu.partitions import MigProfile, profile_name, profile_suffix


class Shape(NamedTuple):
    """A MIG profile, apart from the size of the GPU."""

    number: int  # NVML_GPU_INSTANCE_PROFILE_*
    id: int
    slices: int
    size: int  # in memory slices
    places: int  # it may start at the first so many multiples of its size
    max_count: int


_SEVEN_WAY = (
    Shape(0, 19, 1, 1, 7, 7),
    Shape(1, 14, 2, 2, 3, 3),
    Shape(2, 9, 3, 4, 2, 2),
    Shape(3, 5, 4, 4, 1, 1),
    Shape(4, 0, 7, 8, 1, 1),
    Shape(7, 20, 1, 1, 7, 1),
    Shape(9, 15, 1, 2, 4, 4),
)
_FOUR_WAY = (
    Shape(0, 14, 1, 1, 4, 4),
    Shape(1, 5, 2, 2, 2, 2),
    Shape(3, 0, 4, 4, 1, 1),
    Shape(7, 21, 1, 1, 4, 1),
    Shape(8, 6, 2, 2, 2, 1),
)
_FOUR_WAY_WITH_GRAPHICS = (
    *_FOUR_WAY[:4],
    Shape(10, 47, 1, 1, 4, 4),
    Shape(11, 35, 2, 2, 2, 2),
    Shape(12, 32, 4, 4, 1, 1),
    Shape(13, 67, 1, 1, 4, 4),
    Shape(14, 66, 2, 2, 2, 2),
    Shape(15, 65, 1, 1, 4, 1),
    Shape(16, 64, 2, 2, 2, 1),
)
_TWO_WAY = (Shape(0, 5, 1, 1, 2, 2), Shape(1, 0, 2, 2, 1, 1))

MULTIPROCESSORS_PER_SLICE = 14


class Model(NamedTuple):
    name: str
    memory_mib: int | None  # None if it has only the host's
    capability: tuple[int, int]
    shapes: tuple[Shape, ...] = ()
    pci_device: int | None = None

    def profiles(self) -> dict[MigProfile, Shape]:
        return {self._profile(shape): shape for shape in self.shapes}

    def _profile(self, shape: Shape) -> MigProfile:
        whole = max(each.size for each in self.shapes)
        memory_mib = ((self.memory_mib or 0) * shape.size // whole - 129) // 128 * 128
        name = profile_name(shape.slices, memory_mib, self.memory_mib)
        name += profile_suffix(shape.number)
        starts = tuple(range(0, shape.size * shape.places, shape.size))
        return MigProfile(
            name, shape.id, shape.slices, memory_mib, shape.max_count, shape.size, starts
        )


# Without its size, a name means the first of that name here.
MODELS = {
    "p4.8gb": Model("Tesla P4", 7680, (6, 1), (), 0x1BB3),
    "p100.16gb": Model("Tesla P100-PCIE-16GB", 16384, (6, 0), (), 0x15F8),
    "v100.16gb": Model("Tesla V100-SXM2-16GB", 16384, (7, 0), (), 0x1DB1),
    "v100.32gb": Model("Tesla V100-SXM2-32GB", 32768, (7, 0), (), 0x1DB5),
    "t4.16gb": Model("Tesla T4", 15360, (7, 5), (), 0x1EB8),
    "a2.16gb": Model("NVIDIA A2", 15356, (8, 6), (), 0x25B6),
    "a10.24gb": Model("NVIDIA A10", 23028, (8, 6), (), 0x2236),
    "a10g.24gb": Model("NVIDIA A10G", 23028, (8, 6), (), 0x2237),
    "a16.16gb": Model("NVIDIA A16", 15356, (8, 6), (), 0x25B6),  # one of the four on a board
    "a40.48gb": Model("NVIDIA A40", 46068, (8, 6), (), 0x2235),
    "a6000.48gb": Model("NVIDIA RTX A6000", 49140, (8, 6), (), 0x2230),
    "rtx3090.24gb": Model("NVIDIA GeForce RTX 3090", 24576, (8, 6), (), 0x2204),
    "rtx4090.24gb": Model("NVIDIA GeForce RTX 4090", 24564, (8, 9), (), 0x2684),
    "l4.24gb": Model("NVIDIA L4", 23034, (8, 9), (), 0x27B8),
    "l40.48gb": Model("NVIDIA L40", 46068, (8, 9), (), 0x26B5),
    "l40s.48gb": Model("NVIDIA L40S", 46068, (8, 9), (), 0x26B9),
    "a30.24gb": Model("NVIDIA A30", 24576, (8, 0), _FOUR_WAY, 0x20B7),
    "a100.40gb": Model("NVIDIA A100-SXM4-40GB", 40960, (8, 0), _SEVEN_WAY, 0x20B0),
    "a100.80gb": Model("NVIDIA A100-SXM4-80GB", 81920, (8, 0), _SEVEN_WAY, 0x20B2),
    "h100.80gb": Model("NVIDIA H100 80GB HBM3", 81559, (9, 0), _SEVEN_WAY, 0x2330),
    "h100.94gb": Model("NVIDIA H100 NVL", 95830, (9, 0), _SEVEN_WAY, 0x2321),
    "h200.141gb": Model("NVIDIA H200", 143771, (9, 0), _SEVEN_WAY, 0x2335),
    "gh200.96gb": Model("NVIDIA GH200 480GB", 97871, (9, 0), _SEVEN_WAY, 0x2342),
    "b200.180gb": Model("NVIDIA B200", 183359, (10, 0), _SEVEN_WAY, 0x2901),
    "b300.269gb": Model("NVIDIA B300 SXM6 AC", 275040, (10, 3), _SEVEN_WAY, 0x3182),
    "gb200.186gb": Model("NVIDIA GB200", 189471, (10, 0), _SEVEN_WAY, 0x2941),
    "gb300.278gb": Model("NVIDIA GB300", 284208, (10, 3), _SEVEN_WAY, 0x31C2),
    "gb10.128gb": Model("NVIDIA GB10", None, (12, 1), (), 0x2E12),
    "rtxpro4500.32gb": Model(
        "NVIDIA RTX PRO 4500 Blackwell Server Edition", 32623, (12, 0), _TWO_WAY, 0x2C3A
    ),
    "rtxpro6000.96gb": Model(
        "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        97887,
        (12, 0),
        _FOUR_WAY_WITH_GRAPHICS,
        0x2BB5,
    ),
}
