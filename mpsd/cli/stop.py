"""Stop the supervisor and its daemons, and give each GPU back its compute mode.

It needs no live supervisor: after a crash or a detach it tears down what the saved state records.
Clients that are still running at half of the stop timeout are terminated.
"""

import signal
from argparse import ArgumentParser, Namespace

from mpsd.announce.status_file import left_serving
from mpsd.cli import announcers, logs, options, run
from mpsd.cli.source import FileSource
from mpsd.cli.supervisor_process import find_supervisor
from mpsd.control.instance import has_leftovers
from mpsd.errors import HostError
from mpsd.host import linux

EXAMPLES = """
mpsd stop
mpsd stop --root /mps
"""

_EXIT_MARGIN_S = 25.0  # the supervisor goes by its own --stop-timeout, which we cannot see


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    run.add_host_flags(parser)
    announcers.add_flags(parser)
    parser.set_defaults(  # the flags of `run` that a stop has no use for
        mig_strategy=None,
        standalone=False,
        selinux_label="off",
        when_idle="exit",
        on_term="stop",
        no_watch=True,
        probe_interval=5.0,
        drain_timeout=None,
    )


def execute(args: Namespace) -> int:
    logs.set_up(args.log_format)
    layout = options.find_layout(args)
    supervisor = find_supervisor(layout)
    if supervisor is not None:
        with supervisor:
            supervisor.send_signal(signal.SIGINT)  # SIGTERM may mean "detach"
            if not supervisor.exited(within_s=args.stop_timeout + _EXIT_MARGIN_S):
                raise HostError(
                    f"the supervisor (pid {supervisor.pid}) has not stopped; see its log, or "
                    f"`kill -9 {supervisor.pid}` and run `mpsd stop` again"
                )
    if has_leftovers(layout) or left_serving(layout) is not None:
        from mpsd.cli.serve import serve
        from mpsd.gpu.calls import ChildDriver
        from mpsd.gpu.nvml import NvmlDriver

        linux.require_pidfds()
        announcers.check_files(args)
        driver = ChildDriver(NvmlDriver(), args.driver_timeout)
        try:
            serve(args, layout, FileSource(args), driver, stop=True)
        finally:
            logs.finish()
    elif supervisor is None:
        print(f"nothing is running on {layout.root}")
        return 0
    print("stopped: mpsd has no daemon left, and each GPU has the compute mode that it had before")
    return 0
