"""Whether a node's slices suit the MIG strategy single."""

from collections.abc import Sequence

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
    profiles = sorted({piece.profile for gpu in gpus for piece in gpu.mig_devices})
    return f"the node has {' and '.join(profiles)}" if len(profiles) > 1 else None


def why_mig_invalid(gpus: Sequence[Gpu], strategy: str) -> str | None:
    """Why NVIDIA's plugin offers nothing, and its labels say MIG-INVALID."""
    return single_fault(gpus) if strategy == "single" and any(g.mig_enabled for g in gpus) else None


def plugin_single_fault(gpus: Sequence[Gpu], strategy: str = "single") -> str | None:
    """Why NVIDIA's plugin would exit under single. Unlike its labels, it compares engines too."""
    slices = (piece.without_processes() for gpu in gpus for piece in gpu.mig_devices)
    shapes = {piece._replace(uuid="") for piece in slices}
    unlike = "those of one name differ between GPU models" if len(shapes) > 1 else None
    return why_mig_invalid(gpus, strategy) or (unlike if strategy == "single" else None)
