"""From `mpsd run` to a supervisor, or to a last word if there is nothing to supervise."""

import logging
import os
import signal
import time
from contextlib import suppress

from mpsd import startup
from mpsd.agent import last_word, services
from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node
from mpsd.agent.source import FileSource
from mpsd.config.model import Config
from mpsd.control.leftovers import has_leftovers
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.driver import Driver
from mpsd.host import descriptors, linux, logs, procfs, signals
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.startup import driver_calls, nvml, serve
from mpsd.status import IDLE_REASON, Phase, Reload, ReloadResult

EXIT_DETACHED = 75  # EX_TEMPFAIL

log = logging.getLogger(__name__)


def run(options: Options, driver: Driver | None = None) -> int:
    """The exit status."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL)
    os.umask(0o022)
    startup.stop_collecting()
    logs.set_up(options.log_format)
    try:
        return EXIT_DETACHED if _run(options, driver) is Phase.DETACHED else 0
    except MpsdError as error:
        log.error("%s", error)
        return error.exit_code
    finally:
        logs.finish()


def _run(options: Options, driver: Driver | None) -> Phase:
    options.check_files()
    source = FileSource(options)
    read_at, read_uptime, draft = time.time(), procfs.uptime(), source.read()
    config = refusal = None
    try:
        config = draft.parse()
        layout = options.layout_for(config)
    except ConfigError as error:
        refusal, layout = error, options.salvaged_layout(draft.data)
    source.layout, before = layout, read_status(layout)
    as_off = Reload(ReloadResult.APPLIED, IDLE_REASON, read_at, draft.digest, read_uptime)
    try:
        fresh = not has_leftovers(layout)
        if refusal and fresh:
            raise refusal  # otherwise there is a last good plan to keep, or daemons to watch over
        if config and fresh and _needs_no_supervisor(options, config):
            warnings = source.plan(config, (), {}).warnings
            last_word.announce_off(layout, source.name, as_off, warnings, options)
            return Phase.IDLE
        return _supervise(options, driver, layout, source, config if fresh else None)
    except MpsdError as error:
        reload = as_off._replace(result=ReloadResult.of(error), message=str(error))
        last_word.announce_failure(options, layout, source.name, before, reload)
        raise


def _needs_no_supervisor(options: Options, config: Config) -> bool:
    return not (config.wants_mps or options.when_idle == "wait" or services.any_optional(options))


def _supervise(
    options: Options,
    driver: Driver | None,
    layout: Layout,
    source: FileSource,
    first_config: Config | None,
) -> Phase:
    """A node's `first_config` is refused, if at all, before the root is touched."""
    startup.collect_early()
    linux.require_pidfds()
    descriptors.require_enough()
    child_driver = driver_calls.ChildDriver(driver or nvml.NvmlDriver(), options.driver_timeout)
    try:
        if first_config and first_config.wants_mps:
            with suppress(HostError):  # the supervisor waits for a driver, or an unreachable GPU
                survey = child_driver.survey_early()
                startup.load_supervisor()
                if options.sets_compute_modes:
                    child_driver.expect_mode_change()
                if node := startup.load_event_loop_during(survey):
                    plan_node(options, first_config, node)
        return serve.serve(options, layout, source, child_driver)
    finally:
        child_driver.expect_nothing()
