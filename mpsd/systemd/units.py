"""Fill in the templates of units/."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from mpsd import keep_released_names
from mpsd.errors import ConfigError, HostError
from mpsd.host.config_file import path_or_default
from mpsd.nvidia import CUDA_DEFAULT_PIPE_DIR
from mpsd.root.layout import Layout

keep_released_names(__name__)

SERVICE = "mpsd.service"
OWN_PLUGIN_UNIT = "mpsd-device-plugin.service"
PLUGIN_UNIT = "nvidia-k8s-device-plugin.service"
CLEAN_UP = "mpsd-cleanup.service"  # active for as long as there may be daemons
CLEAN_UP_FAILED = (
    f"{CLEAN_UP} has failed, and may have left daemons; run `mpsd stop`, then "
    f"`systemctl reset-failed {CLEAN_UP}`"
)
DIRECTORY = Path("/etc/systemd/system")
PACKAGE_DIRECTORY = Path("/usr/lib/systemd/system")
DEFAULT_PIPE_DIR = Path(CUDA_DEFAULT_PIPE_DIR)

_RECORD = "# A package's upgrade writes the units again, for: "
_MAX_UNIT_NAME = 255
_OLDEST_SYSTEMD = 244  # an older one ignores RestartKillSignal, and a restart would end every job


class Installation(NamedTuple):
    executable: Path
    root: Path
    config_file: Path | None  # None is the default file, which may be absent
    config_name: str | None
    plugin_unit: str
    shm_size: str
    host_shm: bool
    device_plugin: bool = False  # mpsd's own, in place of the stock one
    default_pipe: str | None = None  # the resource to show at DEFAULT_PIPE_DIR


def check_systemd(version: int) -> None:
    if version < _OLDEST_SYSTEMD:
        raise HostError(
            f"the units need systemd {_OLDEST_SYSTEMD} or later, and this is {version}; "
            "run `mpsd run --when-idle wait` from a unit of your own"
        )


def render(setup: Installation) -> dict[str, str]:
    """The text of each file, by its path below the unit directory."""
    config = path_or_default(setup.config_file)
    flags = {
        "--root": setup.root,
        "--config-file": setup.config_file,
        "--config-name": setup.config_name,
    }
    values = {
        "mpsd": _literal(setup.executable),
        "root": _literal(setup.root),
        "config": _literal(config),
        "config_dir": _literal(config.parent),
        "flags": " ".join(f'{flag}="{_literal(value)}"' for flag, value in flags.items() if value),
        "plugin_unit": _literal(setup.plugin_unit),
        "standalone": " --standalone" if setup.device_plugin else "",
        "when_idle": "wait" if setup.device_plugin else "exit",  # it watches whole GPUs too
        "shm_size": _literal(setup.shm_size),
        "pipe_dir": _literal(Layout(setup.root).of(setup.default_pipe or "").pipe_dir),
    }
    names = {
        "shm.mount": mount_unit(setup.root),
        "device-plugin.conf": f"{setup.plugin_unit}.d/mpsd.conf",
        "default-pipe.mount": mount_unit_at(DEFAULT_PIPE_DIR),
        "default-pipe.conf": f"{SERVICE}.d/default-pipe.conf",
    }
    units = {
        names.get(path.name, path.name): re.sub(
            r"@([a-z_]+)@", lambda found: values[found[1]], path.read_text()
        )
        for path in sorted(_templates().iterdir())
        if setup.default_pipe or "default-pipe" not in path.name
    }
    if setup.device_plugin:
        del units[names["device-plugin.conf"]]
    else:
        del units[OWN_PLUGIN_UNIT]
    units[CLEAN_UP] += f"\n{_RECORD}{json.dumps(setup._asdict(), default=str)}\n"
    if setup.host_shm:
        units[SERVICE] = re.sub(r"(?m)^BindPaths=.*:/dev/shm\n", "", units[SERVICE])
    return units


def recorded(directory: Path) -> Installation | None:
    """What the units there were rendered for. Fields of a later release are left out."""
    try:
        saved = json.loads((directory / CLEAN_UP).read_text().partition(_RECORD)[2])
        setup = Installation(**{key: saved[key] for key in Installation._fields if key in saved})
    except (OSError, ValueError, TypeError):
        return None
    return setup._replace(
        executable=Path(setup.executable),
        root=Path(setup.root),
        config_file=setup.config_file and Path(setup.config_file),
    )


def mount_unit(root: Path) -> str:
    return mount_unit_at(Layout(root).shm)


def mount_unit_at(where: Path) -> str:
    """The name that systemd requires, as `systemd-escape --path --suffix=mount` gives it."""
    path = os.fsencode(where).strip(b"/")
    escaped = re.sub(rb"^\.|[^A-Za-z0-9/:_.]", lambda found: rb"\x%02x" % ord(found[0]), path)
    name = escaped.decode().replace("/", "-") + ".mount"
    if len(name) > _MAX_UNIT_NAME:
        raise ConfigError(f"{where} is too long for the name of a mount unit; shorten --root")
    return name


def _literal(value: Path | str) -> str:
    """Text that systemd takes as it stands, both between double quotes and as a whole value."""
    text = str(value)
    if not text.isprintable() or text != text.strip() or not set(text).isdisjoint("\"'\\$"):
        raise ConfigError(
            f"cannot write {text!r} in a unit; choose a name without quotes, backslashes, "
            "dollar signs, control characters or a space at the end"
        )
    return text.replace("%", "%%")


def _templates() -> Path:
    package = Path(__file__).parents[1]
    return package / "units" if (package / "units").is_dir() else package.parent / "units"
