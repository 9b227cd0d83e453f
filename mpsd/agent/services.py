"""Which services a node gets, in the order in which they hear of a change."""

from typing import TYPE_CHECKING

from mpsd.agent.options import Options
from mpsd.root.layout import Layout
from mpsd.root.markers import Markers
from mpsd.root.status_file import StatusFile
from mpsd.service import Feedback, Service
from mpsd.startup import cdi_file, labels_file, metrics_exporter, plugin_config_file, plugin_service
from mpsd.status import PLUGIN_CONFIG_TOPIC
from mpsd.systemd.notify import Systemd

if TYPE_CHECKING:
    from mpsd.supervisor.ports import AsyncDriver
    from mpsd.workloads.watch import WorkloadWatch

SYSTEMD = "systemd"


def any_optional(options: Options) -> bool:
    """Without one, "off" needs no event loop."""
    plugin = options.plugin_config or options.plugin_unit or options.plugin_process
    metrics = options.metrics_file or options.metrics_listen
    return bool(plugin or metrics or options.labels_file or options.cdi_dir)


def need_gpus(options: Options) -> bool:
    """Whether one of them needs to know the GPUs even when MPS is off."""
    return (options.watch_xids and options.when_idle == "wait") or options.labels_file is not None


def first(options: Options, layout: Layout) -> dict[str, Service]:
    """Ahead of readiness, on which the device plugin and containers start and read these files."""
    services: dict[str, Service] = {}
    if path := options.plugin_config:
        services[PLUGIN_CONFIG_TOPIC] = plugin_config_file.PluginConfigFile(
            path, layout, options.mig_strategy
        )
    if path := options.cdi_file:
        services["CDI file"] = cdi_file.CdiFile(path, layout, holder=options.holder)
    return services


def standard(layout: Layout) -> dict[str, Service]:
    return {"status file": StatusFile(layout), "markers": Markers(layout), SYSTEMD: Systemd()}


def optional(
    options: Options,
    layout: Layout,
    feedback: Feedback,
    driver: "AsyncDriver",
    workloads: "WorkloadWatch | None" = None,
) -> dict[str, Service]:
    """Called before anything on the node has changed, so it may raise MpsdError."""
    services: dict[str, Service] = {}
    if options.labels_file:
        file = labels_file.LabelsFile.of(options, options.labels_file)
        services["labels file"] = labels_file.LabelsService(file, feedback, options.tick_s)
    if plugin := options.plugin(options.plugin_config):
        services["device plugin"] = plugin_service.PluginService(plugin, layout, feedback)
    if options.metrics_file or options.metrics_listen:
        survey = None if workloads else driver.survey
        services["metrics"] = metrics_exporter.MetricsExporter(
            options.metrics_file, options.metrics_listen, survey, workloads
        )
    return services
