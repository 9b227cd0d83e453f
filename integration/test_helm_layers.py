"""mpsd lays parameters over values as the real Helm does."""

import json
import subprocess

import pytest

from integration.manifests import tool
from tests.config.forms import FOUR, TWO, config_map
from tests.configs import read

VALUES = {
    "migStrategy": "mixed",
    "mps": {"root": "/values"},
    "config": {"default": "a", "map": {"a": TWO, "default": FOUR}},
}
NAMED = {**VALUES, "config": {"name": "gpus"}}
CONFIG_MAPS = f"---\n{config_map(any=TWO)}---\n{config_map(any=FOUR).replace('gpus', 'new')}"


@pytest.mark.parametrize(
    ("values", "parameters"),
    [
        (VALUES, {"migStrategy": "single"}),
        (VALUES, {"migStrategy": "", "mps.root": "/parameter"}),
        (VALUES, {"config.default": ""}),
        (VALUES, {"config.map.a": FOUR}),
        (VALUES, {"config.map.b": FOUR, "config.default": "b"}),
        (NAMED, {"config.name": "new"}),
        (NAMED, {"config.name": "", "config.map.default": FOUR}),
    ],
)
def test_an_application_means_what_helm_makes_of_its_values(tmp_path, values, parameters):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/values.yaml").write_text("{{ toYaml .Values }}")
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "given.json").write_text(json.dumps(values))
    words = [f"--set-string={name}={value}" for name, value in parameters.items()]
    words = [word.replace(",", r"\,") for word in words]
    command = [tool("helm"), "template", ".", "--values=given.json", *words]
    merged = subprocess.check_output(command, cwd=tmp_path, text=True)
    helm = {
        "valuesObject": values,
        "parameters": [{"name": name, "value": value} for name, value in parameters.items()],
    }
    application = json.dumps({"source": {"chart": "nvidia-device-plugin", "helm": helm}})

    def meaning(text):
        config = read(f"{text}\n{CONFIG_MAPS if values is NAMED else ''}")
        return config.flags, [entry.replicas for entry in config.entries]

    assert meaning(application) == meaning(merged) != meaning(json.dumps(values))
