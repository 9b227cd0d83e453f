"""`mpsd job`, from its options to its exit status."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from mpsd import startup
from mpsd.control.reservations import Reservations
from mpsd.errors import HostError
from mpsd.gpu.callers_gpus import callers_part
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Node
from mpsd.gpu.nvml import NvmlDriver
from mpsd.host import linux
from mpsd.job import command
from mpsd.job.plan import JobLimits, plan_job
from mpsd.job.rank import Rank
from mpsd.job.step import misplaced_launcher, step_of
from mpsd.text import print_warnings, say


class JobOptions(NamedTuple):
    command: tuple[str, ...]
    limits: JobLimits
    control_binary: Path | None


def look_at_node() -> Node:
    linux.require_pidfds()
    survey = call_driver(NvmlDriver().survey)
    startup.load_event_loop()  # while the driver wakes up; a steward will need it
    return callers_part(survey.result())


def run_job(options: JobOptions) -> int:
    with ExitStack() as stack:
        try:
            node, supervisor_of = look_at_node(), Reservations().other_supervisor
            step = step_of(os.environ)
            plan = plan_job(node, os.environ, options.limits, supervisor_of, is_rank=bool(step))
            rank = stack.enter_context(Rank(plan, options.control_binary, step))
        except (HostError, OSError) as error:
            raise HostError(f"not running the command: {error}") from None
        print_warnings(misplaced_launcher(options.command, os.environ))
        environment = plan.environment(os.environ, rank.root)
        status = command.run(options.command, environment, rank.connection)
    if rank.last_word.error:
        raise HostError(f"the command has lost MPS: {rank.last_word.error}; run it again")
    if status and rank.last_word.server_error:  # the log has gone with the directory
        say(f"the MPS server said: {rank.last_word.server_error}")
    return command.exit_like(status)
