"""mpsd's reading of a config, held to NVIDIA's device plugin and gpu-feature-discovery."""

import json
import subprocess

import pytest

from integration.doubles.kubelet import Kubelet
from integration.doubles.plugin import DevicePlugin, stock_program
from integration.waiting import DEADLINE_S, eventually
from mpsd.config.reader import read_config
from mpsd.errors import ConfigError
from tests.configs import settings

pytestmark = pytest.mark.stock


def mps(entry="name: gpu, replicas: 4", section=""):
    return f"sharing: {{mps: {{{section} resources: [{{{entry}}}]}}}}\n"


REPLICAS = (
    *("4", "+4", "04", "010", "08", "0o10", "0x10", "0X1_0", "0b11", "1_0", "_4", "4_", "4.0"),
    *("4.", "4.5", ".4e1", "1e1", "1E+1", "40e-1", "1:30", "-4", "0", "1", "'4'", "y", "~"),
    *("!!int '4'", "!!str 4", "!!float 4", "!!int 4.0", "!x 4", "! 4", ".inf", "1e30", "[4]"),
    *("9223372036854775807", "9223372036854775808", "2001-01-02", "$N"),
)
SWITCHES = ("y", "Y", "on", "ON", "oN", "Off", "tRUE", "'true'", "1", "~", "''", "!!bool 'yes'")
NAMES = ("GPU", "a.b-c", "a..b", "a_b", "-a", "amd.com/gpu", "nvidia.com/", "4", "'4'", "~", "n")
DEVICES = (
    *("all", "All", "2", "2.0", "0", "~", "[]", "[0, '1', '0:1']", "[-1]", "[~]", "[x]", "{}"),
    *("[GPU-b1028956-cfa2-0990-bf4a-5da9abb51763]", "[GPU-b1028956]", "[1.0]", "[true]"),
)
FLAGS = (
    *("MIGSTRATEGY: single", "migStrategy: ''", "migStrategy: ~", "migStrategy: None"),
    *("mpsRoot: 5", "nvidiaDevRoot: true", "nvidiaDevRoot: 2001-01-02", "failOnInitError: 0"),
    *("deviceDiscoveryStrategy: nvml", "plugin: ~", "plugin: []", "Plugin: {PassDeviceSpecs: on}"),
    *("plugin: {deviceListStrategy: []}", "plugin: {deviceListStrategy: [envvar, x]}"),
    *("plugin: {deviceListStrategy: 'envvar,volume-mounts'}", "plugin: {nvidiaCTKPath: 5}"),
    *("plugin: {deviceIDStrategy: UUID}", "plugin: {sharedDevicesAllocationPolicy: ''}"),
    *(f"gfd: {{sleepInterval: {d}}}" for d in ("60", "1.5", "'60'", "1h2.5m", "1d", "infinite")),
)
CONFIGS = (
    *(mps(f"name: gpu, replicas: {value}") for value in REPLICAS),
    *(mps(section=f"renameByDefault: {value},") for value in SWITCHES),
    *(mps(f"replicas: 2, name: {value}") for value in NAMES),
    *(mps(f"name: gpu, replicas: 2, devices: {value}") for value in DEVICES),
    *(mps(f"name: gpu, replicas: 2, rename: {value}") for value in ("x", "''", "~")),
    *(f"flags: {{{flag}}}" for flag in FLAGS),
    *(f"version: {value}" for value in ("~", "''", "1", "V1", "[v1]")),
    *(f"imex: {{channelIDs: {value}}}" for value in ("[]", "[0]", "[1]", "[0, 0]", "0", "~")),
    *(f"sharing: {{timeSlicing: {value}}}" for value in ("~", "{}", "{resources: [~]}", "[]")),
    *("", "~", "text", "[]", "{}", "sharing:", "sharing: []", "%YAML 1.1\n---\nversion: v1"),
    # With a key of the plugin's, since mpsd refuses a file that has none.
    *(f"version: v1\n{odd}" for odd in ("x: .nan", "x: 1e999", "~: 1", "1: x", "[a]: 1")),
    *(f"version: v1\n{odd}" for odd in ("x: *a", "x: &a [*a]", "x: {<<: 1}", "'<<': 1")),
    *("resources: {gpus: [{pattern: ~, name: a}]}", "resources: {gpus: [{name: a}]}"),
    *("resources: {mig: [{pattern: 1, name: a}]}", "resources: {GPUS: ~}"),
    mps(section="failRequestsGreaterThanOne: no, multiUser: true, RenameByDefault: true,"),
    mps("name: gpu, replicas: 2, activeThreadPercentage: 100, pinnedDeviceMemoryLimit: none"),
    mps("name: gpu, replicas: 2, Replicas: 8"),
    mps("name: gpu, replicas: 2}, {name: nvidia.com/gpu, replicas: 8"),
    "a: &a {replicas: 8}\n" + mps("name: gpu, <<: *a, replicas: 2"),
    "a: &a {replicas: 8}\n" + mps("name: gpu, replicas: 2, <<: *a"),
    "a: &a {replicas: 8}\nb: &b {replicas: 6, name: gpu}\n" + mps("<<: [*a, *b]"),
    mps().replace("sharing", "SHARING") + "sharing: {}",
    mps().replace("sharing", "SHARING") + mps("name: gpu, replicas: 8"),
    mps() + "sharing: {}",
    mps() + "flags: {migStrategy: mixed}",
    mps() + "---\n[unfinished",
    "---\n---\n" + mps(),
    "  ---\n  " + mps(),
    "\t" + mps(),
    "\ufeff  " + mps().replace("\n", "\r\n"),
    '{\n\t"sharing": {"mps": {"resources": [{"name":"nvidia.com\\/gpu","replicas":3}]}}\n}',
    '\t{"version": "v1"}',
)


def as_the_plugin_reads(plugin):
    """Its own account of the file, from its log, as a Config. None if it exits instead."""
    start = len(plugin.log)
    plugin.start()
    eventually(lambda: "Retrieving plugins" in plugin.log[start:] or not plugin.alive)
    plugin.stop()
    _, found, account = plugin.log[start:].partition("Running with config:\n")
    if not found:
        return None
    document = json.JSONDecoder().raw_decode(account)[0]
    document["sharing"] = {kind: it for kind, it in document["sharing"].items() if it}
    return read_config(json.dumps(document).encode(), "the plugin's log")


def as_mpsd_expects(text):
    try:
        config = read_config(text.encode(), "config.yaml")
    except ConfigError:
        return None
    return None if config.plugin_refusals else config


def meaning(config):
    if config is None:
        return "refused"
    sharing = config.sharing
    offers = sharing and {sharing.offered_as(n): e.replicas for n, e in sharing.by_name().items()}
    pass_specs = config.flags.get("plugin", {}).get("passDeviceSpecs", False)
    return config.sharing_strategy, offers, config.mig_strategy, pass_specs


def test_odd_configs_mean_the_same_to_both(node):
    node.nvml.set_gpus([])  # so that no count of replicas is too large to build
    differences = {}
    with Kubelet() as kubelet, DevicePlugin.on(node, "stock", kubelet) as plugin:
        for text in CONFIGS:
            node.configure(text)
            theirs, ours = meaning(as_the_plugin_reads(plugin)), meaning(as_mpsd_expects(text))
            if theirs != ours:
                differences[text] = f"plugin: {theirs}, mpsd: {ours}"
    assert not differences, "\n".join(f"{text!r}: {how}" for text, how in differences.items())


SLICED = settings('device-sharing-strategy = "time-slicing"')
SHARED = settings('device-sharing-strategy = "mps"', "mps.replicas = 3")
PARTITIONED = settings('device-partitioning-strategy = "mig"')
DYNAMIC = PARTITIONED + 'mig.profile."a100.40gb" = "dynamic"'
SLOPPY = "sharing:\n  timeSlicing:\n  mps: {Resources: [{Name: gpu, replicas: '4'}]}"


@pytest.mark.parametrize(
    ("source", "gpus", "offered"),
    [
        (settings(), "2xt4", {"nvidia.com/gpu": 2}),
        (SLICED, "2xt4", {"nvidia.com/gpu.shared": 4}),
        (SHARED, "2xt4", {"nvidia.com/gpu.shared": 6}),
        (PARTITIONED, "a100:7x1g.5gb", {"nvidia.com/gpu": 7}),
        (DYNAMIC, "a100:2x3g.20gb", {"nvidia.com/mig-3g.20gb": 2}),
        (SLOPPY, "2xt4", {"nvidia.com/gpu": 8}),
        (mps("name: gpu, replicas: 1"), "2xt4", {"nvidia.com/gpu": 2}),
    ],
    ids=["none", "time-slicing", "mps", "mig", "dynamic-mig", "sloppy", "one-replica"],
)
def test_the_plugin_starts_on_the_rendered_file(node, source, gpus, offered):
    node.nvml.set_gpus(gpus)
    node.configure(source)
    rendered = node.base / "plugin.yaml"
    assert node.mpsd("render", "--output", rendered).returncode == 0
    if read_config(source.encode(), "").wants_mps:
        node.start_daemon(*offered)
    with Kubelet() as kubelet, DevicePlugin.on(node, "stock", kubelet, rendered) as plugin:
        plugin.start()
        kubelet.wait_for(offered)


def sliced(name="gpu", section=""):
    return mps(f"name: {name}, replicas: 3", section).replace("mps", "timeSlicing")


@pytest.mark.parametrize(
    ("config", "strategy", "gpus"),
    [
        ("", "none", "2xl4"),
        (mps(), "none", "8xv100.16gb"),
        (mps(section="renameByDefault: true,"), "single", "h100"),
        (sliced(), "none", "a100:mig"),
        (sliced(), "single", "2xa100:7x1g.5gb"),
        ("", "single", "a100:mig"),
        ("", "single", "a100:7g.40gb,a100"),
        ("", "single", "a100:3g.20gb:1g.5gb"),
        (sliced("mig-1g.5gb"), "mixed", "a100:3g.20gb:2x1g.5gb,a100:mig"),
        (sliced(), "mixed", "a100:3g.20gb,a100,h100:mig"),
    ],
)
def test_labels_are_those_of_gpu_feature_discovery(node, config, strategy, gpus):
    node.nvml.set_gpus(gpus)
    node.configure(config)
    node.env |= {"MIG_STRATEGY": strategy}
    output = node.base / "gfd"
    flags = ["--oneshot", "--use-node-feature-api=false", "--device-discovery-strategy=nvml"]
    flags += ["--config-file", node.config_file, "--output-file", output]
    program = stock_program("gpu-feature-discovery")
    subprocess.run([program, *flags], env=node.env, check=True, timeout=DEADLINE_S)
    not_about_sharing = ("cuda.", "gfd.", "gpu.machine", "gpu.mode", "vgpu.")
    theirs = {
        line
        for line in output.read_text().splitlines()
        if not line.removeprefix("nvidia.com/").startswith(not_about_sharing)
    }
    ours = set(node.mpsd("labels").stdout.splitlines())
    assert theirs == ours - set(node.mpsd("labels", "--added-labels-only").stdout.splitlines())
