"""Keep the device plugin in step with the node's MIG slices."""

from collections.abc import Sequence
from contextlib import suppress

from mpsd.errors import HostError
from mpsd.gpu.model import Gpu, Node
from mpsd.host import files
from mpsd.plan.single import plugin_single_fault, single_advice
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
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
        config = plugin_process.accepted_config(plugin)
        if objection := _objection(config.effective_mig_strategy(plugin.mig_strategy), node):
            raise WouldExitError(objection)
        if plugin_process.is_too_soon(config, read_status(layout)):
            raise HostError(
                "the device plugin is not signalled, because MPS is being turned off and still has "
                "GPUs; run this again after `mpsd wait`"
            )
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


def _objection(strategy: str, node: Node) -> str | None:
    """News of slices can wait until the GPUs suit the plugin.

    News of daemons cannot, so `service` does not ask this: better no plugin than one whose pods
    have no daemon.
    """
    if node.faults:
        return node.faults[0]
    fault = plugin_single_fault(node.gpus, strategy)
    return fault and single_advice(fault)
