"""Supervise MPS: one control daemon for each shared resource, verified, watched and repaired.

SIGHUP or a change of the file applies a new config, and touches only what differs. SIGINT and
SIGTERM stop the daemons and restore the GPUs. With nothing to share, it says ready and exits.
"""

import gc
import logging
import os
import signal
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from mpsd.announce.status_file import left_serving, read_status
from mpsd.cli import announcers, last_word, logs, options
from mpsd.cli.parser import duration, positive_duration
from mpsd.cli.source import FileSource
from mpsd.config.model import Config
from mpsd.control.instance import has_leftovers
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.driver import DRIVER_TIMEOUT_S, Driver
from mpsd.host import descriptors, linux, procfs, selinux
from mpsd.plan import MissingGpuError
from mpsd.status import IDLE_REASON, Phase, Reload, ReloadResult

EXAMPLES = """
mpsd run --config-file /etc/nvidia-k8s-device-plugin/settings.yaml
mpsd run --config-file mps.yaml --standalone --drain-timeout 1h
"""

EXIT_DETACHED = 75  # EX_TEMPFAIL
_EARLY_SURVEY_S = 2.0

log = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser)
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    add_host_flags(parser)
    add_selinux_label(parser)
    parser.add_argument(
        "--when-idle",
        choices=("exit", "wait"),
        default="exit",
        help="with nothing to share, exit 0 or stay up, as a container must (default: exit)",
    )
    parser.add_argument(
        "--on-term",
        choices=("stop", "detach"),
        default="stop",
        help="on SIGTERM, stop the daemons, or exit 75 and leave them to the next mpsd "
        "(default: stop)",
    )
    parser.add_argument("--no-watch", action="store_true", help="reload on SIGHUP alone")
    _add_duration(parser, "--probe-interval", 5.0, "how often each daemon is probed")
    parser.add_argument(
        "--drain-timeout",
        type=duration,
        metavar="TIME",
        help="how long a daemon that is no longer planned waits for its clients before they are "
        "terminated (default: no limit)",
    )
    announcers.add_flags(parser)


def add_selinux_label(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--selinux-label",
        metavar="LABEL|off",
        default=selinux.DEFAULT_LABEL,
        help="for the pipe directory and shm, where SELinux is on (default: %(default)s)",
    )


def add_driver_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--control-binary",
        type=Path,
        metavar="PATH",
        help="NVIDIA's control binary (default: nvidia-cuda-mps-control, on PATH)",
    )
    _add_duration(parser, "--driver-timeout", DRIVER_TIMEOUT_S, "how long a driver call may take")


def add_host_flags(parser: ArgumentParser) -> None:
    """The flags that `stop` needs too."""
    add_driver_flags(parser)
    parser.add_argument(
        "--compute-mode",
        choices=("exclusive", "keep"),
        default="exclusive",
        help="make the GPUs EXCLUSIVE_PROCESS while MPS runs, or leave their mode alone "
        "(default: exclusive)",
    )
    _add_duration(parser, "--probe-timeout", 2.0, "how long a daemon may take to answer")
    _add_duration(parser, "--stop-timeout", 20.0, "how long a stop may take; clients get half")
    parser.add_argument(
        "--log-format", choices=("text", "json"), default="text", help="(default: text)"
    )


def _add_duration(parser: ArgumentParser, flag: str, default_s: float, what: str) -> None:
    parser.add_argument(
        flag,
        type=positive_duration,
        default=default_s,
        metavar="TIME",
        help=f"{what} (default: {default_s:g}s)",
    )


def execute(args: Namespace, driver: Driver | None = None) -> int:
    # Held until the supervisor can act on them: an early SIGHUP must not end the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
    os.umask(0o022)
    gc.disable()  # until `serve`: a start makes many objects and hardly any garbage
    logs.set_up(args.log_format)
    try:
        return EXIT_DETACHED if _run(args, driver) is Phase.DETACHED else 0
    except MpsdError as error:
        log.error("%s", error)
        return error.exit_code
    finally:
        logs.finish()


def _run(args: Namespace, driver: Driver | None) -> Phase:
    announcers.check_files(args)
    source = FileSource(args)
    read_at, read_uptime, draft = time.time(), procfs.uptime(), source.read()
    config = refusal = None
    try:
        config = draft.parse()
        layout = options.layout_for(args, config)
    except ConfigError as error:
        refusal, layout = error, options.salvaged_layout(args, draft.data)
    source.layout, before = layout, read_status(layout)
    as_off = Reload(ReloadResult.APPLIED, IDLE_REASON, read_at, draft.digest, read_uptime)
    try:
        if refusal and not has_leftovers(layout):
            raise refusal  # otherwise there is a last good plan to keep, or daemons to watch over
        return _start(args, driver, layout, source, config, as_off)
    except MpsdError as error:
        result = ReloadResult.REFUSED if isinstance(error, ConfigError) else ReloadResult.FAILED
        reload = as_off._replace(result=result, message=str(error))
        last_word.announce_failure(args, layout, source.name, before, reload)
        raise


def _start(
    args: Namespace,
    driver: Driver | None,
    layout: Layout,
    source: FileSource,
    config: Config | None,
    as_off: Reload,
) -> Phase:
    fresh = not has_leftovers(layout) and left_serving(layout) is None
    off = config is not None and not config.wants_mps
    if config and off and fresh and args.when_idle == "exit" and not announcers.any_optional(args):
        warnings = source.plan(config, (), {}).warnings
        last_word.announce_off(layout, source.name, as_off, warnings, args.config_name)
        return Phase.IDLE

    linux.require_pidfds()
    descriptors.require_enough()

    from mpsd.gpu.calls import ChildDriver
    from mpsd.gpu.nvml import NvmlDriver

    child_driver = ChildDriver(driver or NvmlDriver(), args.driver_timeout)
    survey = None
    if config and not off and fresh:
        with suppress(HostError):
            survey = child_driver.survey_early()

    from mpsd.cli.serve import load_event_loop, serve

    load_event_loop()  # while the survey runs
    node = survey.peek(min(_EARLY_SURVEY_S, args.driver_timeout)) if survey else None
    if config and node:
        try:  # to be refused, if at all, before the root is touched
            source.driver_version = lambda: node.driver_version
            source.plan(config, node.gpus, {})
        except MissingGpuError:
            if not node.faults:  # else it may mean the GPU that is unreachable, which is waited for
                raise
    return serve(args, layout, source, child_driver)
