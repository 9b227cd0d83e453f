"""Seeded, so that every run tries the same inputs."""

import json
import re
from contextlib import suppress
from importlib.resources import files
from itertools import chain

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mpsd.config import bottlerocket, plugin
from mpsd.config.render import plugin_view, render
from mpsd.config.salvage import salvage_root
from mpsd.config.tree import Field
from mpsd.errors import ConfigError
from mpsd.labels import make_labels
from mpsd.nvidia import UUID
from mpsd.plan import make_plan
from mpsd.plan.limits import MAX_CLIENTS_ON_NEWER_DRIVERS
from mpsd.spec import ALL_THREADS, DEVICE_NUMBER
from tests.config.forms import FORMS, config_map, helm, operator
from tests.configs import GPU, entry, gpus_of, mps, read, tiered

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
SCHEMA = json.loads(files("mpsd.config").joinpath("schema.json").read_text())
NODE = gpus_of("2xa100.40gb,t4")


def keys(required=(), /, **optional):
    return st.fixed_dictionaries(dict(required), optional=optional)


def one_of(*values):
    return st.sampled_from(values)


def section(entry_keys=(), /, **own):
    entries = keys(
        {"name": one_of("gpu", "nvidia.com/gpu", "t4"), "replicas": st.integers(1, 50)},
        rename=one_of("a", "b"),
        devices=one_of("all", 1, [0], ["1", 2]),
        **dict(entry_keys),
    )
    return keys(
        {"resources": st.lists(entries, min_size=1, max_size=3)},
        renameByDefault=one_of(True, False, "true"),
        failRequestsGreaterThanOne=st.booleans(),
        **own,
    )


LIMITS = {
    "activeThreadPercentage": st.integers(1, 100),
    "pinnedDeviceMemoryLimit": one_of("12Gi", "1.5Gi", "8000M", "12.5%", "none"),
    "priority": one_of("normal", "low"),
}
MPS_SECTIONS = section(LIMITS, multiUser=st.booleans(), daemonPerGpu=st.booleans())
PLUGIN_CONFIGS = keys(
    {"sharing": keys({"mps": MPS_SECTIONS}, timeSlicing=section())} | {"version": st.just("v1")},
    flags=keys(migStrategy=one_of("none", "single"), nvidiaDevRoot=st.text(max_size=8)),
    resources=st.just({"gpus": [{"pattern": "*T4", "name": "t4"}]}),
).map(lambda document: yaml.safe_dump(document, default_style='"'))
BOTTLEROCKET_SETTINGS = keys(
    {"device-sharing-strategy": one_of(*bottlerocket.SHARING_STRATEGIES)},
    enabled=st.booleans(),
    mps=keys(replicas=st.integers(2, 48), rename_by_default=st.booleans()),
    time_slicing=keys(replicas=st.integers(2, 2**31 - 1)),
).map(lambda table: json.dumps({"settings": {bottlerocket.PARENT: {"nvidia": table}}}))
CONFIGS = st.builds(
    lambda wrap, body: wrap(any=body + "\n") if wrap else body,
    one_of(None, config_map, helm, operator),
    PLUGIN_CONFIGS | BOTTLEROCKET_SETTINGS,
)


def outcome(config, standalone):
    try:
        plan = make_plan(config, NODE, standalone=standalone)
    except ConfigError:
        return "refused"
    return plan.daemons, plan.offers, make_labels(config, NODE, plan).text()


@settings(SEEDED, max_examples=150)
@given(CONFIGS)
def test_rendering_and_reading_again_gives_the_same_plan(text):
    config = read(text)
    again = read(render(config))
    assert again.plugin_form
    assert not again.warnings
    assert render(again) == render(config)
    assert outcome(again, standalone=False) == outcome(config, standalone=False)
    assert outcome(again, standalone=True) == outcome(config, standalone=True)


WORDS = sorted(
    {key for layout in (plugin, bottlerocket) for k in layout.LAYOUT.values() for key in k}
)
WORDS += ["kind", "ConfigMap", "data", "config", "map", "default", "devicePlugin", "userData"]
WORDS += ["settings", bottlerocket.PARENT, "nvidia", "bottlerocket", "metadata"]
PIECES = [
    *"[]{}:,-?&*!|>'\"#%=.\\\t\n \u00a0\u2028\x85",
    "<<: ",
    "---\n",
    "!!int ",
    "\\U",
    "9" * 5000,
]
TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | one_of(*WORDS, *FORMS.values()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(one_of(*WORDS), inner, max_size=3),
    max_leaves=8,
)


@st.composite
def mutants(draw):
    text = draw(one_of(*FORMS.values(), helm(a=mps()), operator("a", a=mps())))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        piece = draw(one_of("", *PIECES, *WORDS))
        text = text[:start] + piece + text[start + draw(st.integers(0, 6)) :]
    return text


@settings(SEEDED, max_examples=1000)
@given(st.binary() | st.text() | mutants() | TREES.map(json.dumps), one_of(None, "a"))
def test_no_input_raises_anything_but_a_config_error(text, name):
    with suppress(ConfigError):
        config = read(text, name)
        outcome(config, standalone=True)
        plugin_view(config)
        render(config)


def with_one_replaced(tree, wrong):
    yield wrong
    if isinstance(tree, dict):
        for key, inner in tree.items():
            yield from (tree | {key: new} for new in with_one_replaced(inner, wrong))
    elif isinstance(tree, list):
        for at, inner in enumerate(tree):
            yield from (
                [*tree[:at], new, *tree[at + 1 :]] for new in with_one_replaced(inner, wrong)
            )


NAMING = "config: {name: gpus, default: a}\nmps: {root: /a}\nmigStrategy: none\n"
SET = "set: [{name: config.name, value: gpus}, {name: config.default, value: a}]"


@pytest.mark.parametrize("wrong", [["a"], {"a": "b"}, [], {}, 1, True, None, "a"], ids=repr)
@pytest.mark.parametrize(
    "documents",
    [
        [helm("a", a=mps())],
        [operator("a", a=mps())],
        [NAMING, config_map(a=mps())],
        [SET, config_map(a=mps())],
        [operator("a", a=mps()), NAMING, config_map(b=mps())],
    ],
    ids=["chart", "operator", "named", "assigned", "all"],
)
def test_a_wrong_type_anywhere_in_a_wrapper_raises_only_a_config_error(documents, wrong):
    for changed in with_one_replaced([*map(yaml.safe_load, documents)], wrong):
        text = yaml.safe_dump_all(changed if isinstance(changed, list) else [changed])
        salvage_root(text.encode())
        with suppress(ConfigError):
            read(text)


@pytest.mark.parametrize("name", ["{}", "[]", "[a]"])
def test_values_with_their_own_configs_open_whatever_stands_for_a_config_maps_name(name):
    assert read(helm(a=mps()) + f"  name: {name}\n").sharing.by_name().keys() == {GPU}


@pytest.mark.parametrize("name", ['""', "{}", "[]", "false", "0"])
def test_an_empty_value_names_no_config_map(name):
    assert read(f"config: {{name: {name}}}").sharing is None


def schema_sections(schema, path=""):
    if "$ref" in schema:
        schema = SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
    if "items" in schema:
        yield from schema_sections(schema["items"], f"{path}[]")
    if properties := schema.get("properties"):
        yield path, set(properties)
        for key, inner in properties.items():
            yield from schema_sections(inner, f"{path}.{key}".lstrip("."))


def test_the_schema_allows_the_replicas_that_some_driver_does():
    sections = re.findall(r'"replicas": (\{[^{}]*"maximum"[^{}]*\})', json.dumps(SCHEMA))
    assert [json.loads(each)["maximum"] for each in sections] == [MAX_CLIENTS_ON_NEWER_DRIVERS] * 2


def test_the_schema_names_a_device_as_the_reader_does():
    listed = SCHEMA["definitions"]["devices"]["anyOf"][-1]
    assert listed["items"]["pattern"] == f"^({DEVICE_NUMBER}|{UUID})$"


def test_the_schema_has_the_readers_keys():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert dict(schema_sections(SCHEMA)) == {path: set(k) for path, k in plugin.LAYOUT.items()}


SAMPLES = [
    *(True, 0, 1, 2, 48, 1.5, [], [0], [1], [-1], ["0:1"], ["envvar"], ["x"], {"x": 1}),
    *("", "/a", "A", "a" * 52, "a" * 53, "all", "none", "high", "1h30m", "infinite"),
    *("1.5Gi", "8000M", "8000m", "0Gi", "1Mi", "1024Ti"),
    *("0%", "0.009%", "0.01%", "10.001%", "050%", "100%", "100.01%", "101%"),
    *re.findall(r'"([^"]*)"', "".join(re.findall(r'"enum": (\[.*?\])', json.dumps(SCHEMA)))),
]
PAST_ANY_REPLICAS = [ALL_THREADS, ALL_THREADS + 1]  # their own bound is tested above


@pytest.mark.parametrize("path", [path for path in plugin.LAYOUT if not path.endswith("mig[]")])
def test_the_schema_passes_just_what_the_reader_takes_in_silence(path, monkeypatch):
    validator = jsonschema.Draft7Validator(SCHEMA)
    samples, as_choice = [*SAMPLES], Field.as_choice

    def learn_its_words(field, choices):
        samples.extend(word for word in choices if word not in samples)
        return as_choice(field, choices)

    monkeypatch.setattr(Field, "as_choice", learn_its_words)
    base = mps(entry(), kind="timeSlicing" if "timeSlicing" in path else "mps")
    if "tiers" in path:
        base = mps(tiered())
    base += "flags: {plugin: {}, gfd: {}}\nimex: {}\nresources: {gpus: [{pattern: a, name: a}]}"
    base = json.dumps(yaml.safe_load(base))
    for key in plugin.LAYOUT[path]:
        for sample in chain(samples, () if key == "replicas" else PAST_ANY_REPLICAS):
            place = document = json.loads(base)
            for step in filter(None, path.replace("[]", ".0").split(".")):
                place = place[int(step) if step.isdigit() else step]
            place[key] = sample
            try:
                silent = not read(json.dumps(document)).warnings
            except ConfigError:
                silent = False
            assert validator.is_valid(document) == silent, (key, sample)
