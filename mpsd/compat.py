"""The names of earlier releases, and where each is today. Nothing in mpsd imports this.

A module that has moved is a view of its successor. A function or class that is reached by an old
path takes its old parameters too, and a class gains its old members, in place.
"""

import functools
import importlib
import inspect
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Protocol

from mpsd import service
from mpsd.cli import options
from mpsd.config import releases, search
from mpsd.gpu import visible
from mpsd.host import procfs
from mpsd.host.timing import Bell
from mpsd.status import PLUGIN_CONFIG_TOPIC, Status
from mpsd.stock_plugin.config_file import PluginConfigFile
from mpsd.supervisor.loop import Supervisor
from mpsd.supervisor.node_plan import NodePlan

# Below `mpsd`, as are all the paths here.
MODULES = {
    "announce": "",
    "announce.clients": "workloads.clients",
    "announce.labels_file": "agent.labels_file",
    "announce.markers": "root.markers",
    "announce.metrics": "metrics.series",
    "announce.metrics_exporter": "metrics.exporter",
    "announce.metrics_http": "metrics.http",
    "announce.plugin": "stock_plugin.service",
    "announce.plugin_config": "stock_plugin.config_file",
    "announce.plugin_policy": "stock_plugin.policy",
    "announce.plugin_process": "stock_plugin.process",
    "announce.protocol": "service",
    "announce.slices": "stock_plugin.slices",
    "announce.status_file": "root.status_file",
    "announce.systemd": "systemd.notify",
    "cli.announcers": "agent.services",
    "cli.last_word": "agent.last_word",
    "cli.logs": "host.logs",
    "cli.mig_follow": "agent.mig_follow",
    "cli.serve": "agent.serve",
    "cli.source": "agent.source",
    "cli.supervisor_process": "root.supervisor_process",
    "cli.waiting": "root.waiting",
    "control.instance": "root.instance",
    "control.knock": "control.connect",
    "control.layout": "root.layout",
    "control.site": "control.daemon_host",
    "doctor.checks": "doctor.examine",
    "doctor.neighbours": "doctor.check_neighbours",
    "doctor.node": "doctor.check_node",
    "doctor.paths": "doctor.check_paths",
    "doctor.scene": "doctor.facts",
    "doctor.serving": "doctor.check_serving",
    "supervisor.core": "supervisor.loop",
    "supervisor.crew": "supervisor.daemon_tasks",
    "supervisor.hardware": "supervisor.gpu_claims",
    "supervisor.health": "supervisor.probe",
    "supervisor.keeper": "supervisor.daemon_task",
    "supervisor.publisher": "service",
    "supervisor.slot": "supervisor.launcher",
    "supervisor.tenure": "supervisor.daemon_run",
    "supervisor.timing": "host.timing",
}

# Names that did not simply go with their module: old path to new, or to an adapter below.
NAMES = {
    "announce.labels_file.LabelsAnnouncer": "agent.labels_file.LabelsService",
    "announce.plugin.PluginAnnouncer": "stock_plugin.service.PluginService",
    "announce.plugin_config.PluginConfigFile": "compat._PluginConfigFile",
    "announce.protocol.Context": "compat._Context",
    "cli.announcers.add_flags": "cli.options.add_services",
    "cli.announcers.check_files": "compat._check_files",
    "cli.announcers.first": "compat._first",
    "cli.exec.visible_devices": "compat._visible_devices",
    "cli.mig_follow.add_flags": "cli.options.add_mig_followers",
    "cli.options.output_path": "compat._output_path",
    "cli.options.plugin_for": "compat._plugin_for",
    "cli.options.salvaged_layout": "compat._salvaged_layout",
    "cli.run.add_driver_flags": "cli.host_flags.add_driver_flags",
    "cli.run.add_host_flags": "cli.host_flags.add_host_flags",
    "cli.run.add_selinux_label": "cli.host_flags.add_selinux_label",
    "cli.status.SURVEY_TIMEOUT_S": "workloads.driver.SURVEY_TIMEOUT_S",
    "cli.serve.load_event_loop": "startup.load_event_loop",
    "config.containers.chart_flags": "compat._chart_flags",
    "config.containers.find": "compat._find",
    "config.reader.salvage_root": "config.salvage.salvage_root",
    "config.tree.Node": "config.tree.TreeNode",
    "control.instance.has_leftovers": "control.leftovers.has_leftovers",
    "control.knock.knock": "control.connect.try_connect",
    "control.layout.CONTROL_BINARY": "nvidia.CONTROL_BINARY",
    "control.layout.SERVER_BINARY": "nvidia.SERVER_BINARY",
    "control.site.HostSite": "control.daemon_host.LinuxDaemonHost",
    "control.site.SiteOptions": "control.daemon_host.DaemonOptions",
    "doctor.neighbours.check_plugin": "doctor.check_kubelet.check_plugin",
    "doctor.node.HOST_PID_NAMESPACE": "host.pid_namespace.INITIAL",
    "doctor.scene.Scene": "doctor.facts.NodeFacts",
    "doctor.scene.Settings": "doctor.facts.DoctorOptions",
    "host.cgroup.Workload": "host.cgroup.Cgroup",
    "host.linux.drop_interpreter_from_command_line": "host.own_name.take",
    "host.procfs.is_exiting": "compat._is_exiting",
    "mig.apply.Outcome": "mig.apply.Applied",
    "mig.plan.layout_warnings": "mig.warnings.layout_warnings",
    "mig.plan.single_warnings": "mig.warnings.single_warnings",
    "supervisor.crew.Crew": "supervisor.daemon_tasks.DaemonTasks",
    "supervisor.hardware.Hardware": "supervisor.gpu_claims.GpuClaims",
    "supervisor.health.Health": "supervisor.probe.Probe",
    "supervisor.keeper.Keeper": "supervisor.daemon_task.DaemonTask",
    "supervisor.ports.Announcer": "compat._Announcer",
    "supervisor.ports.Site": "supervisor.ports.DaemonHost",
    "supervisor.publisher.Publisher": "compat._Publisher",
    "supervisor.publisher.headline": "supervisor.headline.headline",
    "supervisor.slot.Slot": "supervisor.launcher.Launcher",
    "supervisor.tenure.Tenure": "supervisor.daemon_run.DaemonRun",
    "systemd.units.differs": "systemd.unit_files.differs",
    "systemd.units.installed": "systemd.unit_files.installed",
    "systemd.units.synchronise": "systemd.unit_files.synchronise",
}

# Parameters that were renamed, new to old, by the modules that had the old ones.
WORDS = {
    ("announce.", "cli."): {"options": "args", "feedback": "context"},
    ("doctor.",): {"facts": "scene"},
    ("supervisor.",): {
        "host": "site",
        "host_for": "site_for",
        "launcher": "slot",
        "run": "tenure",
        "runs": "tenures",
    },
}

# Members that were renamed, old to new, by today's name of their class.
MEMBERS = {
    "DaemonTask": {"slot": "launcher"},
    "DaemonTasks": {"tenures": "runs"},
    "Launcher": {"site": "host", "tenure": "run"},
}


def released_module(name: str) -> ModuleSpec | None:
    if name.removeprefix("mpsd.") not in MODULES:
        return None
    return ModuleSpec(name, _Loader(), is_package=name == "mpsd.announce")  # type: ignore[arg-type]


def released_name(module: str, name: str) -> Any:
    value = getattr(*_home(module, name))
    old = module.removeprefix("mpsd.")
    words = next((words for starts, words in WORDS.items() if old.startswith(starts)), {})
    return _in_old_words(value, tuple(words.items()))


def _home(module: str, name: str) -> tuple[ModuleType, str]:
    """Today's module and name."""
    old = module.removeprefix("mpsd.")
    path = NAMES.get(f"{old}.{name}") or (MODULES.get(old) and f"{MODULES[old]}.{name}")
    if not path or name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, name = path.rpartition(".")
    return importlib.import_module(f"mpsd.{home}"), name


class _Moved(ModuleType):
    """A caller's patch must reach the code that runs, and its undoing too."""

    def __getattr__(self, name: str) -> Any:
        return released_name(self.__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or isinstance(value, _Moved):
            super().__setattr__(name, value)
        else:
            _UNPATCHED.setdefault((self, name), getattr(*_home(self.__name__, name), None))
            setattr(*_home(self.__name__, name), value)

    def __delattr__(self, name: str) -> None:
        setattr(*_home(self.__name__, name), _UNPATCHED[self, name])


_UNPATCHED: dict[tuple[_Moved, str], object] = {}


class _Loader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Moved(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_Words = tuple[tuple[str, str], ...]


def _in_old_words(value: Any, words: _Words) -> Any:
    ours = getattr(value, "__module__", "").startswith("mpsd.")
    if ours and inspect.isclass(value):
        return _class_in_old_words(value, words)  # type: ignore[arg-type]
    return _function_in_old_words(value, words) if ours and inspect.isfunction(value) else value


@functools.cache
def _function_in_old_words(function: Any, words: _Words) -> Any:
    signature = inspect.signature(function)
    old_of = {new: old for new, old in words if new in signature.parameters}
    new_of = {old: new for new, old in old_of.items()}
    if not old_of:
        return function

    def plain(*given: Any, **named: Any) -> Any:
        bound = signature.bind(*given, **{new_of.get(key, key): named[key] for key in named})
        if not isinstance(bound.arguments.get("options", ()), tuple):
            bound.arguments["options"] = options.of(bound.arguments["options"])
        return function(*bound.args, **bound.kwargs)

    async def awaited(*given: Any, **named: Any) -> Any:
        return await plain(*given, **named)

    adapter: Any = awaited if inspect.iscoroutinefunction(function) else plain
    functools.update_wrapper(adapter, function)
    old = [each.replace(name=old_of.get(name, name)) for name, each in signature.parameters.items()]
    adapter.__signature__ = signature.replace(parameters=old)
    return adapter


@functools.cache
def _class_in_old_words(kind: Any, words: _Words) -> Any:
    for name, member in list(vars(kind).items()):
        if inspect.isfunction(member):
            setattr(kind, name, _function_in_old_words(member, words))
        elif isinstance(member, classmethod):
            setattr(kind, name, classmethod(_function_in_old_words(member.__func__, words)))
    for old, new in MEMBERS.get(kind.__name__, {}).items():
        setattr(kind, old, getattr(kind, new) if hasattr(kind, new) else _alias(new))
    return kind


def _alias(name: str) -> property:
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )


# What mpsd no longer needs.


def _find(document: Any) -> list[search.Container]:
    found = search.Search()
    found.add(document)
    return found.containers


def _chart_flags(chart: Any) -> dict[str, str]:
    """What the plugin's chart passes in its environment, where it beats the config."""
    return releases.flags([releases.Release(chart, releases.CHART)])


def _is_exiting(pid: int, name: str) -> bool:
    """Whether that program waits in the kernel on its way out, by when it has no command line."""
    found = procfs.stat(pid)
    waits = found is not None and found.is_named(name) and found.state == "D"
    return waits and not procfs.command_line(pid)


def _visible_devices(spec: Any, wanted: str | None) -> str:
    environment = {} if wanted is None else {visible.VARIABLE: wanted}
    gpus = visible.chosen(environment, spec.gpus, f"GPU of {spec.resource}")
    return ",".join(gpu.uuid for gpu in gpus)


# What took the parsed flags.


def _check_files(args: Any) -> None:
    options.of(args).check_files()


def _output_path(args: Any, flag: str) -> Any:
    return options.of(args).spare_config(getattr(args, flag), flag)


def _plugin_for(args: Any, rendered: Any = None) -> Any:
    return options.of(args).plugin(rendered)


def _salvaged_layout(args: Any, refused: bytes) -> Any:
    return options.of(args).salvaged_layout(refused)


# Announcers, which were given the status and asked a context for the rest.

_ASKED = ("config", "config_digest", "node")


class _Announcer(Protocol):
    def announce(self, status: Status) -> None: ...


class _Context(service.Feedback, Protocol):
    config: Any
    config_digest: str
    node: Any


def _announce(self: Any, status: Status) -> None:
    context = getattr(self, "_feedback", None)
    rest = {name: getattr(context, name) for name in _ASKED if hasattr(context, name)}
    self.update(service.Snapshot(status, **rest))


class _Listening(service.Service):
    def __init__(self, announcer: _Announcer) -> None:
        self._announcer = announcer

    def update(self, snapshot: service.Snapshot) -> None:
        self._announcer.announce(snapshot.status)


def _delegate(method: Any) -> Any:
    def plain(self: Any, *given: Any, **named: Any) -> Any:
        return method(self._node, *given, **named)

    async def awaited(self: Any, *given: Any, **named: Any) -> Any:
        return await plain(self, *given, **named)

    return functools.wraps(method)(awaited if inspect.iscoroutinefunction(method) else plain)


async def _run(self: Supervisor, announcers: dict[str, _Announcer]) -> Any:
    return await self.serve({topic: _Listening(each) for topic, each in announcers.items()})


def _asked(name: str) -> property:
    return property(lambda self: getattr(self.snapshot(Status(ready=False)), name))


service.Service.announce = _announce  # type: ignore[attr-defined]
Supervisor.run = _run  # type: ignore[attr-defined]
for _name in _ASKED:
    setattr(Supervisor, _name, _asked(_name))
for _name in ("plan_for", "would_drain", "take", "keep_last_plan"):
    setattr(Supervisor, _name, _delegate(getattr(NodePlan, _name)))


class _Publisher(service.Publisher):
    def __init__(self) -> None:
        self.announcers: dict[str, _Announcer] = {}
        self.bell = Bell()
        super().__init__(self.bell.ring)

    def publish(self, status: Any) -> None:
        self.services = {topic: _Listening(each) for topic, each in self.announcers.items()}
        super().publish(service.Snapshot(status))


class _PluginConfigFile(PluginConfigFile):
    def __init__(self, path: Any, layout: Any, context: _Context) -> None:
        super().__init__(path, layout)
        self._feedback = context


def _first(args: Any, layout: Any, context: _Context) -> Any:
    path = args.plugin_config
    return {PLUGIN_CONFIG_TOPIC: _PluginConfigFile(path, layout, context)} if path else {}
