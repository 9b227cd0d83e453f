"""A Config as the device plugin's YAML."""

import json
from typing import Any

import yaml

from mpsd.config.model import Config, Entry, Sharing
from mpsd.config.plugin import LAYOUT, refusal_of_mixed
from mpsd.config.yaml_tree import resolve
from mpsd.errors import ConfigError
from mpsd.nvidia import HOST_ROOT


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML would leave `y` and `1e1` bare, and those are not text to the plugin.
        is_plain = text.isascii() and text.isprintable() and resolve(text) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def render(
    config: Config,
    *,
    mps_root: str = HOST_ROOT,
    standalone: bool = False,
    mig_strategy: str | None = None,
) -> str:
    """YAML that the plugin starts on, and that reads back as the same plan.

    The plugin needs a root for MPS: `mps_root` is written if the config names none.
    Raises ConfigError for MPS in a file that says mixed, unless `mig_strategy` overrides that.
    With `standalone` no stock plugin will read it, so that passes, and tiers are kept.
    """
    flags = config.flags
    if config.mps:
        refusal = refusal_of_mixed(config, mig_strategy)
        if refusal and config.mig_strategy == "mixed" and not standalone:
            raise ConfigError(*refusal)
        flags = with_root(config, mps_root).flags
    # In the reader's order, so that a rendered file renders to itself.
    flags = {key: flags[key] for key in LAYOUT["flags"] if key in flags}
    patterns = [pattern._asdict() for pattern in config.patterns]
    sliced = config.time_slicing_in_effect
    sections = _given(
        mps=config.mps and _sharing(config.mps, standalone),
        timeSlicing=sliced and _sharing(sliced, standalone, beside_mps=config.wants_mps),
    )
    document = _given(
        version="v1",
        flags=flags or None,
        resources={"gpus": patterns} if patterns else None,
        sharing=sections or None,
        imex=dict(config.imex) or None,
    )
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1 << 20)


def with_root(config: Config, mps_root: str) -> Config:
    """Unless it names one."""
    return config._replace(flags={**config.flags, "mpsRoot": config.mps_root or mps_root})


def plugin_view(config: Config) -> str:
    """A canonical text that changes only with something that the stock plugin acts on."""
    flags = {key: value for key, value in config.flags.items() if key != "gfd" and value != {}}
    flags["migStrategy"] = config.mig_strategy
    view: list[object] = [flags, config.imex, config.sharing_strategy]
    if sharing := config.sharing:
        view += [
            # Its environment may beat the file's MIG strategy.
            {name: entry.replicas for name, entry in config.for_stock_plugin(None).items()},
            sharing.rename_by_default,
            sharing.one_at_most(under_mps=config.wants_mps),
        ]
    return json.dumps(view, sort_keys=True)


def _sharing(sharing: Sharing, standalone: bool, beside_mps: bool = False) -> dict[str, Any]:
    entries = [_entry(e if standalone else e.without_tiers()) for e in sharing.entries]
    if beside_mps:
        entries = [entry | {"devices": entry.get("devices", "all")} for entry in entries]
    return _given(
        renameByDefault=sharing.rename_by_default,
        failRequestsGreaterThanOne=sharing.fail_requests_greater_than_one,
        multiUser=sharing.multi_user or None,
        daemonPerGpu=sharing.daemon_per_gpu or None,
        onOverLimit="evict" if sharing.evict_over_limit else None,
        resources=entries,
    )


def _entry(entry: Entry, is_tier: bool = False) -> dict[str, Any]:
    return _given(
        name=None if is_tier else entry.name,
        rename=entry.rename,
        devices=list(entry.devices) if isinstance(entry.devices, tuple) else entry.devices,
        replicas=None if entry.tiers else entry.replicas,
        activeThreadPercentage=entry.active_thread_percentage,
        pinnedDeviceMemoryLimit=entry.memory_limit and entry.memory_limit.text,
        priority=entry.priority and entry.priority.value,
        tiers=[_entry(tier, is_tier=True) for tier in entry.tiers] or None,
    )


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
