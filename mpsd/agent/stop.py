"""Stopping a node's supervisor, or standing in for one that is gone."""

import signal

from mpsd.agent.options import Options
from mpsd.agent.source import FileSource
from mpsd.control.leftovers import has_leftovers
from mpsd.errors import HostError
from mpsd.host import linux, logs
from mpsd.root.layout import Layout
from mpsd.root.supervisor_process import find_supervisor
from mpsd.startup import driver_calls, nvml, serve

_EXIT_MARGIN_S = 25.0  # the supervisor goes by its own --stop-timeout, which we cannot see


def stop_node(options: Options, layout: Layout) -> bool:
    """False if there was nothing to stop. Raises HostError if something is left."""
    supervisor = find_supervisor(layout)
    if supervisor is not None:
        with supervisor:
            supervisor.send_signal(signal.SIGINT)  # SIGTERM may mean "detach"
            if not supervisor.exited(within_s=options.stop_timeout + _EXIT_MARGIN_S):
                raise HostError(
                    f"the supervisor (pid {supervisor.pid}) has not stopped; see its log, or "
                    f"`kill -9 {supervisor.pid}` and run `mpsd stop` again"
                )
    if not has_leftovers(layout):
        return supervisor is not None
    linux.require_pidfds()
    options.check_files()
    driver = driver_calls.ChildDriver(nvml.NvmlDriver(), options.driver_timeout)
    logs.set_up(options.log_format)
    try:
        serve.serve(options, layout, FileSource(options), driver, stop=True)
    finally:
        logs.finish()
    return True
