"""Whether a node's slices suit the MIG strategy single."""

from collections.abc import Iterable, Iterator, Sequence

from mpsd.gpu.model import Gpu


def single_advice(fault: str) -> str:
    return (
        f"the MIG strategy single needs every GPU cut into the same slices, but {fault}; "
        "cut them alike, or use the strategy mixed"
    )


def single_fault(gpus: Sequence[Gpu]) -> str | None:
    """Why these GPUs do not suit the MIG strategy single."""
    for gpu in gpus:
        if not gpu.mig_devices:
            return f"GPU {gpu.index} {'has no slices' if gpu.mig_enabled else 'is not in MIG mode'}"
    unlike = _unlike(piece.profile for gpu in gpus for piece in gpu.mig_devices)
    return f"the node has {unlike}" if unlike else None


def standalone_warnings(profiles: Iterable[str], strategy: str) -> Iterator[str]:
    """Without the stock plugin, any slices can be offered under single."""
    if strategy == "single" and (unlike := _unlike(profiles)):
        yield single_advice(f"{unlike} share a name, so a workload may get either")


def why_mig_invalid(gpus: Sequence[Gpu], strategy: str) -> str | None:
    """Why NVIDIA's plugin offers nothing, and its labels say MIG-INVALID."""
    return single_fault(gpus) if strategy == "single" and any(g.mig_enabled for g in gpus) else None


def plugin_single_fault(gpus: Sequence[Gpu], strategy: str = "single") -> str | None:
    """Why NVIDIA's plugin would exit under single. Unlike its labels, it compares engines too."""
    slices = (piece.without_processes() for gpu in gpus for piece in gpu.mig_devices)
    shapes = {piece._replace(uuid="") for piece in slices}
    unlike = "those of one name differ between GPU models" if len(shapes) > 1 else None
    return why_mig_invalid(gpus, strategy) or (unlike if strategy == "single" else None)


def _unlike(profiles: Iterable[str]) -> str:
    names = sorted(set(profiles))
    return " and ".join(names) if len(names) > 1 else ""
