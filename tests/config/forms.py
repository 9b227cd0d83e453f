"""One config in each form that mpsd reads, and ways to wrap others."""

import json
import tomllib

import yaml

from tests.configs import GPU, block, entry, mps, read, settings

TWO, FOUR = mps(entry(2)), mps(entry(4))
TOML = settings('device-sharing-strategy = "mps"', "mps.replicas = 4")
FORMS = {
    "yaml": mps(),
    "yaml with a marker": "---\n" + mps(),
    "yaml with a comment and a marker": "# shared GPUs\n---\n" + mps(),
    "json": json.dumps(yaml.safe_load(mps()), indent=2),
    "toml": TOML,
    "apiclient": json.dumps(tomllib.loads(TOML), indent=2),
    "user data": block("userData", TOML),
    "config map": "kind: ConfigMap\ndata:\n" + block("any", mps(), 2),
}


def named(bodies, margin):
    return "".join(block(name, body, margin) for name, body in bodies.items())


def config_map(**bodies):
    return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: gpus}\ndata:\n" + named(bodies, 2)


def helm(stated='""', /, **bodies):
    return f"resources: {{}}\nconfig:\n  default: {stated}\n  map:\n" + named(bodies, 4)


def operator(stated='""', /, **bodies):
    others = "migManager:\n  config: {name: parted, default: all-disabled}\n"
    own = f"devicePlugin:\n  config:\n    name: gpus\n    default: {stated}\n    data:\n"
    return others + own + named(bodies, 6)


def replicas(text, name=None):
    config = read(text, name)
    assert (config.warnings, config.plugin_form) == ((), False)
    return config.sharing.by_name()[GPU].replicas
