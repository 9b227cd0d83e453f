"""Show the control daemons and limits that `mpsd run` would set up. Changes nothing.

The driver is asked only for MPS or the MIG strategy mixed, and never with --simulate.
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mpsd.cli import offline, options
from mpsd.config.model import Config
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.model import Gpu, Node
from mpsd.spec import DaemonSpec, GpuShare
from mpsd.text import count, table

EXAMPLES = """
mpsd plan
mpsd plan --config-file settings.yaml --simulate 8xa100.40gb
mpsd plan --config-file values.yaml --config-name mps-4 --simulate h100.80gb --strict
kubectl get configmap nvidia-device-plugin -o yaml | mpsd plan --config-file - --json
"""

_HEADER = ("RESOURCE", "GPUS", "MODEL", "REPLICAS", "THREADS", "MEMORY", "OVERCOMMIT")


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser)
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    offline.add_simulate(parser)
    options.add_json(parser)
    parser.add_argument("--strict", action="store_true", help="exit 2 if there is any warning")


def execute(args: Namespace) -> int:
    config = options.load_config(args)
    node = offline.survey(args) if config.wants_mps or args.simulate else Node("", ())
    if not node.driver_version and (args.mig_strategy or config.mig_strategy) == "mixed":
        with suppress(HostError):  # only to warn of GPUs without slices
            node = offline.survey(args)
    plan = offline.plan_on(node, args, config)
    layout = options.layout_for(args, config)
    for daemon in plan.daemons:
        layout.check_fits(daemon.resource)
    gpus = {gpu.uuid: gpu for gpu in node.gpus}
    warnings = [*plan.warnings, *node.faults]
    if config.mig and args.simulate:
        warnings += _check_partitions(config, node, args.mig_strategy)
    if args.json:
        daemons = [_as_json(daemon, gpus, layout) for daemon in plan.daemons]
        print(json.dumps({"daemons": daemons, "warnings": warnings}, indent=2))
    else:
        rows = [row for daemon in plan.daemons for row in _rows(daemon, gpus)]
        print(table(_HEADER, rows) if rows else f"No MPS daemon: {_why_none(config)}.", flush=True)
        offline.warn(warnings)
    if args.strict and warnings:
        raise ConfigError(f"{count(len(warnings), 'warning')}, and --strict allows none")
    return 0


def _check_partitions(config: Config, node: Node, mig_strategy: str | None) -> Iterator[str]:
    """What `mig plan` would refuse or warn of, so that --strict covers the whole config."""
    from mpsd.mig.plan import Planner, layout_warnings
    from mpsd.sim.gpus import partitions_of

    plans = [Planner(config.mig).plan(partitions_of(gpu)) for gpu in node.gpus]
    return layout_warnings(plans, mig_strategy or config.mig_strategy)


def _why_none(config: Config) -> str:
    if config.mps:
        return "there is no whole GPU to share"
    if sharing := config.time_slicing:
        shares = (
            f"{sharing.offered_as(name)} at {entry.replicas} replicas"
            for name, entry in sharing.by_name().items()
        )
        return f"the config uses time-slicing ({', '.join(shares)})"
    if config.mig:
        return "the config uses MIG (see `mpsd mig plan`)"
    return "the config shares no GPU"


def _thread_overcommit(daemon: DaemonSpec) -> float:
    """What all the replicas may take together, in GPUs."""
    if not daemon.limits_enforced:
        return float(daemon.replicas)
    return daemon.replicas * daemon.active_thread_percentage / 100


def _memory_overcommit(daemon: DaemonSpec, share: GpuShare, gpu: Gpu) -> float | None:
    if share.memory_limit_mib is None or not daemon.limits_enforced:
        return float(daemon.replicas)
    if not gpu.memory_mib:
        return None
    return round(daemon.replicas * share.memory_limit_mib / gpu.memory_mib, 2)


def _as_json(daemon: DaemonSpec, gpus: Mapping[str, Gpu], layout: Layout) -> dict[str, object]:
    return {
        "resource": daemon.resource,
        "replicas": daemon.replicas,
        "active_thread_percentage": daemon.active_thread_percentage,
        "thread_overcommit": _thread_overcommit(daemon),
        "multi_user": daemon.multi_user,
        "limits_enforced": daemon.limits_enforced,
        "pipe_dir": str(layout.of(daemon.resource).pipe_dir),
        "gpus": [
            {"index": share.index, "uuid": share.uuid, "memory_limit_mib": share.memory_limit_mib}
            | {"memory_overcommit": _memory_overcommit(daemon, share, gpus[share.uuid])}
            for share in daemon.gpus
        ],
    }


def _rows(daemon: DaemonSpec, gpus: Mapping[str, Gpu]) -> Iterator[tuple[object, ...]]:
    """A row for each set of GPUs that are alike."""
    alike: dict[tuple[str, int | None], list[GpuShare]] = {}
    for share in daemon.gpus:
        alike.setdefault((gpus[share.uuid].name, share.memory_limit_mib), []).append(share)
    for (model, limit), shares in alike.items():
        factors = {
            "threads": _thread_overcommit(daemon),
            "memory": _memory_overcommit(daemon, shares[0], gpus[shares[0].uuid]) or 0,
        }
        yield (
            daemon.resource + (" (multi-user)" if daemon.multi_user else ""),
            ",".join(str(share.index) for share in shares),
            model,
            daemon.replicas,
            f"{daemon.active_thread_percentage}%" if daemon.limits_enforced else "no limit",
            "no limit" if limit is None or not daemon.limits_enforced else f"{limit} MiB",
            ", ".join(f"{what} {by:g}x" for what, by in factors.items() if by > 1) or "none",
        )
