"""All the tuning of start-up time and memory: what is imported late, and the collector.

`from mpsd.startup import anyio` gives a module that is imported at its first use. So `mpsd status`
loads no event loop, the supervisor no driver library, and a node without metrics none of theirs.
"""

import gc
import importlib
import sys
from typing import TYPE_CHECKING, Any

__all__ = [
    "anyio",
    "cdi_file",
    "child",
    "cli_main",
    "config_forms",
    "config_reader",
    "config_salvage",
    "ctypes",
    "difflib",
    "dra_driver",
    "driver_calls",
    "file_watch",
    "hashlib",
    "held_daemon_host",
    "holder_client",
    "ipaddress",
    "labels_file",
    "logging",
    "metrics_exporter",
    "nvml",
    "offers_view",
    "pathlib",
    "plugin_config_file",
    "plugin_process",
    "plugin_service",
    "preview",
    "psutil",
    "pynvml",
    "sdnotify",
    "serve",
    "shell",
    "shutil",
    "simulated_gpus",
    "subprocess",
    "xid_watch",
]  # fmt: skip

_EARLY_SURVEY_S = 2.0


class _Deferred:
    def __init__(self, name: str, without: tuple[str, ...] = ()) -> None:
        """`without` are modules that it loads if it can, for work that mpsd never asks of it."""
        self.__name, self.__without = name, without

    def __getattr__(self, attribute: str) -> Any:
        hidden: dict[str, Any] = {name: None for name in self.__without if name not in sys.modules}
        sys.modules.update(hidden)
        try:
            return getattr(importlib.import_module(self.__name), attribute)
        finally:
            for name in hidden:
                del sys.modules[name]


if TYPE_CHECKING:
    import ctypes
    import difflib
    import hashlib
    import ipaddress
    import logging
    import pathlib
    import shutil
    import subprocess

    import anyio
    import psutil
    import pynvml
    import sdnotify

    from mpsd import shell
    from mpsd.agent import labels_file, preview, serve, xid_watch
    from mpsd.cdi import file as cdi_file
    from mpsd.cli import main as cli_main
    from mpsd.cli import offers_view
    from mpsd.config import reader as config_reader
    from mpsd.config import salvage as config_salvage
    from mpsd.config import whole_file as config_forms
    from mpsd.dra import driver as dra_driver
    from mpsd.gpu import calls as driver_calls
    from mpsd.gpu import nvml
    from mpsd.gpu.model import Node
    from mpsd.holder import client as holder_client
    from mpsd.holder import daemon_host as held_daemon_host
    from mpsd.host import child
    from mpsd.host import watch as file_watch
    from mpsd.host.child import ChildCall
    from mpsd.metrics import exporter as metrics_exporter
    from mpsd.sim import gpus as simulated_gpus
    from mpsd.stock_plugin import config_file as plugin_config_file
    from mpsd.stock_plugin import process as plugin_process
    from mpsd.stock_plugin import service as plugin_service
else:
    anyio = _Deferred("anyio")
    ctypes = _Deferred("ctypes")
    difflib = _Deferred("difflib")
    hashlib = _Deferred("hashlib")  # it loads OpenSSL
    ipaddress = _Deferred("ipaddress")
    logging = _Deferred("logging")
    pathlib = _Deferred("pathlib")  # --help and --version do without
    psutil = _Deferred("psutil")
    pynvml = _Deferred("pynvml")  # in a child alone
    sdnotify = _Deferred("sdnotify")
    shutil = _Deferred("shutil", without=("bz2", "lzma", "zlib"))  # 1 % of the supervisor's memory
    subprocess = _Deferred("subprocess")

    child = _Deferred("mpsd.host.child")
    shell = _Deferred("mpsd.shell")
    cdi_file = _Deferred("mpsd.cdi.file")
    cli_main = _Deferred("mpsd.cli.main")
    config_forms = _Deferred("mpsd.config.whole_file")  # all but the plugin's own form
    config_reader = _Deferred("mpsd.config.reader")  # YAML is most of a quick command's time
    config_salvage = _Deferred("mpsd.config.salvage")
    dra_driver = _Deferred("mpsd.dra.driver")  # its API client is an extra
    driver_calls = _Deferred("mpsd.gpu.calls")
    file_watch = _Deferred("mpsd.host.watch")
    held_daemon_host = _Deferred("mpsd.holder.daemon_host")
    holder_client = _Deferred("mpsd.holder.client")
    labels_file = _Deferred("mpsd.agent.labels_file")
    metrics_exporter = _Deferred("mpsd.metrics.exporter")
    nvml = _Deferred("mpsd.gpu.nvml")
    offers_view = _Deferred("mpsd.cli.offers_view")
    plugin_config_file = _Deferred("mpsd.stock_plugin.config_file")
    plugin_process = _Deferred("mpsd.stock_plugin.process")
    plugin_service = _Deferred("mpsd.stock_plugin.service")
    preview = _Deferred("mpsd.agent.preview")
    serve = _Deferred("mpsd.agent.serve")  # with MPS off there is no supervisor to start
    simulated_gpus = _Deferred("mpsd.sim.gpus")
    xid_watch = _Deferred("mpsd.agent.xid_watch")


def load_event_loop() -> None:
    """anyio imports its backend at first use, which is a third of mpsd's start."""
    anyio.run(anyio.sleep, 0)


def load_driver_library() -> None:
    """For a child that is waiting to call it. This opens nothing."""
    importlib.import_module("pynvml")


def load_supervisor() -> None:
    """While the driver wakes up in its child. A second child that early would take our core."""
    importlib.import_module("mpsd.agent.serve")


def load_event_loop_during(survey: "ChildCall[Node]") -> "Node | None":
    """The driver's answer, unless that is slow."""
    load_event_loop()
    return survey.peek(_EARLY_SURVEY_S)


def main() -> int:
    """The `mpsd` program. Imports make little garbage, so none is collected until they are done."""
    gc.disable()
    return cli_main.main()


def set_modules_aside() -> None:
    """Spares a quick command from walking every module's objects as it exits."""
    gc.freeze()
    gc.enable()


def collect_early() -> None:
    """Later imports reuse what the flags' parser and YAML's import leave: 1 % of the memory.

    Both come after `set_modules_aside`, since a walk of all modules would be 5 % of the start.
    """
    gc.collect()


def stop_collecting() -> None:
    """A start makes hardly any garbage, and in a fork a collection copies the parent's pages."""
    gc.disable()


def collect_often() -> None:
    """Errors and cancelled tasks leave cycles, which at the usual thresholds add up to a mebibyte.

    With the modules set aside, a full collection is cheap enough to be frequent.
    """
    gc.freeze()
    gc.collect()
    gc.set_threshold(700, 1, 1)
    gc.enable()
