"""The names of earlier releases, and where each is today. Nothing in mpsd imports this.

A module that has moved is a view of its successor. A function or class that is reached by an old
path takes its old parameters too, and a class gains its old members, in place.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Protocol

from mpsd import service
from mpsd.cli import options
from mpsd.status import Status

# Below `mpsd`, as are all the paths here.
MODULES = {
    "announce": "agent",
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
}

# Names that did not simply go with their module: old path to new, or to an adapter below.
NAMES = {
    "announce.labels_file.LabelsAnnouncer": "agent.labels_file.LabelsService",
    "announce.plugin.PluginAnnouncer": "stock_plugin.service.PluginService",
    "announce.plugin_config.PluginConfigFile": "compat._plugin_config_file()",
    "announce.protocol.Context": "compat._Context",
    "cli.announcers.add_flags": "cli.options.add_services",
    "cli.announcers.check_files": "compat._check_files",
    "cli.announcers.first": "compat._first",
    "cli.mig_follow.add_flags": "cli.options.add_mig_followers",
    "cli.options.output_path": "compat._output_path",
    "cli.options.plugin_for": "compat._plugin_for",
    "cli.options.salvaged_layout": "compat._salvaged_layout",
    "cli.serve.load_event_loop": "startup.load_event_loop",
    "control.instance.has_leftovers": "control.leftovers.has_leftovers",
    "control.knock.knock": "control.connect.try_connect",
    "control.site.HostSite": "control.daemon_host.LinuxDaemonHost",
    "control.site.SiteOptions": "control.daemon_host.DaemonOptions",
    "doctor.node.HOST_PID_NAMESPACE": "host.pid_namespace.INITIAL",
    "doctor.scene.Scene": "doctor.facts.NodeFacts",
    "doctor.scene.Settings": "doctor.facts.DoctorOptions",
    "supervisor.core.Supervisor": "compat._supervisor()",
    "supervisor.crew.Crew": "supervisor.daemon_tasks.DaemonTasks",
    "supervisor.hardware.Hardware": "supervisor.gpu_claims.GpuClaims",
    "supervisor.health.Health": "supervisor.probe.Probe",
    "supervisor.keeper.Keeper": "supervisor.daemon_task.DaemonTask",
    "supervisor.ports.Announcer": "compat._Announcer",
    "supervisor.ports.Site": "supervisor.ports.DaemonHost",
    "supervisor.publisher.Publisher": "compat._publisher()",
    "supervisor.publisher.headline": "supervisor.headline.headline",
    "supervisor.slot.Slot": "supervisor.launcher.Launcher",
    "supervisor.tenure.Tenure": "supervisor.daemon_run.DaemonRun",
}

# Parameters and members that were renamed, new to old, by the modules that had the old ones.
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


def released_module(name: str) -> ModuleSpec | None:
    if name.removeprefix("mpsd.") not in MODULES:
        return None
    return ModuleSpec(name, _Loader(), is_package=name == "mpsd.announce")  # type: ignore[arg-type]


def released_name(module: str, name: str) -> Any:
    old = module.removeprefix("mpsd.")
    path = NAMES.get(f"{old}.{name}") or (old in MODULES and f"{MODULES[old]}.{name}")
    if not path or old == "announce":
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    words = next((words for starts, words in WORDS.items() if old.startswith(starts)), {})
    return _in_old_words(_find(path), tuple(words.items()))


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return released_name(self.__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        """A caller's patch must reach the code that runs."""
        is_own = name.startswith("__") or isinstance(value, _Moved)
        successor = _module(MODULES[self.__name__.removeprefix("mpsd.")])
        ModuleType.__setattr__(self if is_own else successor, name, value)


class _Loader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Moved(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        successor = _module(MODULES[module.__name__.removeprefix("mpsd.")])
        module.__doc__ = successor.__doc__


def _module(path: str) -> ModuleType:
    return importlib.import_module(f"mpsd.{path}")


def _find(path: str) -> Any:
    module, _, name = path.removesuffix("()").rpartition(".")
    found = getattr(_module(module), name)
    return found() if path.endswith("()") else found


def _in_old_words(value: Any, words: tuple[tuple[str, str], ...]) -> Any:
    ours = getattr(value, "__module__", "").startswith("mpsd.")
    if ours and inspect.isclass(value):
        return _class_in_old_words(value, words)  # type: ignore[arg-type]
    return _function_in_old_words(value, words) if ours and inspect.isfunction(value) else value


@functools.cache
def _function_in_old_words(function: Any, words: tuple[tuple[str, str], ...]) -> Any:
    signature = inspect.signature(function)
    renamed = {new: old for new, old in words if new in signature.parameters}
    if not renamed:
        return function

    def translated(given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        named = {_key_of(renamed, name): value for name, value in named.items()}
        bound = signature.bind(*given, **named)
        if not isinstance(bound.arguments.get("options", ()), tuple):
            bound.arguments["options"] = options.of(bound.arguments["options"])
        return function(*bound.args, **bound.kwargs)

    def plain(*given: Any, **named: Any) -> Any:
        return translated(given, named)

    async def awaited(*given: Any, **named: Any) -> Any:
        return await translated(given, named)

    adapter: Any = functools.wraps(function)(
        awaited if inspect.iscoroutinefunction(function) else plain
    )
    parameters = (
        p.replace(name=renamed.get(p.name, p.name)) for p in signature.parameters.values()
    )
    adapter.__signature__ = signature.replace(parameters=list(parameters))
    return adapter


def _key_of(renamed: dict[str, str], name: str) -> str:
    return next((new for new, old in renamed.items() if old == name), name)


@functools.cache
def _class_in_old_words(kind: Any, words: tuple[tuple[str, str], ...]) -> Any:
    for name, member in list(vars(kind).items()):
        if inspect.isfunction(member):
            setattr(kind, name, _function_in_old_words(member, words))
        elif isinstance(member, classmethod):
            setattr(kind, name, classmethod(_function_in_old_words(member.__func__, words)))
    for old, new in _MEMBERS.get(kind.__name__, {}).items():
        setattr(kind, old, getattr(kind, new) if hasattr(kind, new) else _alias(new))
    return kind


_MEMBERS = {
    "DaemonTask": {"slot": "launcher"},
    "DaemonTasks": {"tenures": "runs"},
    "Launcher": {"site": "host", "tenure": "run"},
}


def _alias(name: str) -> property:
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )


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


_ASKED = service.Snapshot._fields[1:4]
service.Service.announce = _announce  # type: ignore[attr-defined]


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


@functools.cache
def _supervisor() -> Any:
    async def run(self: Any, announcers: dict[str, _Announcer]) -> Any:
        return await self.serve({topic: _Listening(each) for topic, each in announcers.items()})

    def asked(name: str) -> Callable[[Any], Any]:
        return lambda self: getattr(self.snapshot(Status(ready=False)), name)

    kind = _find("supervisor.loop.Supervisor")
    kind.run = run
    for name in ("plan_for", "would_drain", "take", "keep_last_plan"):
        setattr(kind, name, _delegate(getattr(_find("supervisor.node_plan.NodePlan"), name)))
    for name in _ASKED:
        setattr(kind, name, property(asked(name)))
    return kind


@functools.cache
def _publisher() -> Any:
    class Publisher(service.Publisher):
        def __init__(self) -> None:
            self.announcers: dict[str, _Announcer] = {}
            self.bell = _find("supervisor.timing.Bell")()
            super().__init__(self.bell.ring)

        def publish(self, status: Any) -> None:
            self.services = {topic: _Listening(each) for topic, each in self.announcers.items()}
            super().publish(service.Snapshot(status))

    return Publisher


@functools.cache
def _plugin_config_file() -> Any:
    class PluginConfigFile(_find("stock_plugin.config_file.PluginConfigFile")):  # type: ignore[misc]
        announce = _announce

        def __init__(self, path: Any, layout: Any, context: _Context) -> None:
            super().__init__(path, layout)
            self._feedback = context

    return PluginConfigFile


def _first(args: Any, layout: Any, context: _Context) -> Any:
    path, topic = args.plugin_config, _find("status.PLUGIN_CONFIG_TOPIC")
    return {topic: _plugin_config_file()(path, layout, context)} if path else {}
