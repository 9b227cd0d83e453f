"""Keep the device plugin in step with the node's MIG slices."""

from collections.abc import Sequence
from contextlib import suppress

from mpsd.gpu.model import Gpu, Node
from mpsd.host import files
from mpsd.plan.devices import plugin_single_fault
from mpsd.root.layout import Layout
from mpsd.stock_plugin import process as plugin_process
from mpsd.stock_plugin.process import Plugin, WouldExitError


def tell_plugin(plugin: Plugin, layout: Layout, node: Node, *, force: bool = False) -> list[int]:
    """Signal the plugin unless it has been told of just these slices. Returns the pids.

    What it was told is in a file, so that a command that is killed before its signal is made up
    for by the next, and `apply` and `watch` do not both send one. Raises ConfigError if the plugin
    would exit on looking again.
    """
    memo, slices = layout.own_dir / "mig-announced", _fingerprint(node.gpus)
    with suppress(OSError):
        if not force and memo.read_bytes() == slices:
            return []
    pids = []
    if plugin_process.search(plugin).result():
        if objection := _objection(plugin, node):
            raise WouldExitError(objection)
        pids = plugin_process.signal_plugin(plugin)
    with suppress(OSError):  # without the file, it gets one signal too many
        files.make_dirs(memo.parent)
        files.write_atomically(memo, slices)
    return pids


def _fingerprint(gpus: Sequence[Gpu]) -> bytes:
    rows = (
        [gpu.uuid, *sorted(f"{each.uuid}={each.profile}" for each in gpu.mig_devices)]
        for gpu in gpus
        if gpu.mig_enabled
    )
    return "".join(" ".join(row) + "\n" for row in rows).encode()


def _objection(plugin: Plugin, node: Node) -> str | None:
    config = plugin_process.accepted_config(plugin)
    if node.faults:
        return node.faults[0]
    if config.effective_mig_strategy(plugin.mig_strategy) == "single":
        fault = plugin_single_fault(node.gpus)
        return fault and f"under the MIG strategy single all slices must be alike, but {fault}"
    return None
