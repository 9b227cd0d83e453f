"""End a client's GPU work safely, and then its process. Its neighbours go on.

Killing a client can put its server in FAULT for everyone. So the supervisor has the server end the
work first, and signals only once that is confirmed: SIGTERM, and SIGKILL after 5 s. It does not
delete a pod, whose container may well restart. For root and mpsd's own user.
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from mpsd.cli import options
from mpsd.errors import ConfigError, HostError
from mpsd.spec import MAX_DNS_NAME
from mpsd.text import printable
from mpsd.workloads.orders import Order, send

EXAMPLES = """
mpsd evict 4242
mpsd evict --pod team-a/trainer-0 --dry-run
mpsd evict --container 5d41c0de5d41
mpsd evict --job 1234
"""

_TIMEOUT_S = 120.0


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "pid",
        nargs="?",
        type=_matching("([1-9][0-9]{0,8})", "a pid"),
        metavar="PID",
        help="that client alone, as `mpsd status` lists it",
    )
    parser.add_argument(
        "--pod",
        type=_matching(rf"([^/\s]{{1,63}}/[^/\s]{{1,{MAX_DNS_NAME}}})", "NAMESPACE/NAME"),
        metavar="NAMESPACE/NAME",
        help="every client of a pod",
    )
    parser.add_argument(
        "--container",
        type=_matching("(?:[a-z-]+://)?([0-9a-f]{4,64})", "4 to 64 digits of a container's id"),
        metavar="ID",
        help="every client of a container; the start of its id will do",
    )
    parser.add_argument(
        "--job",
        type=_matching("([0-9]{1,10})", "the number of a Slurm job"),
        metavar="ID",
        help="every client of a Slurm job",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say whom it would end")
    options.add_root(parser)
    options.add_config(parser)


def execute(args: Namespace) -> int:
    if sum(map(bool, (args.pid, args.pod, args.container, args.job))) != 1:
        raise ConfigError("give one of PID, --pod, --container and --job; `mpsd status` has them")
    layout = options.find_layout(args)
    order = Order(args.pid and int(args.pid), args.pod, args.container, args.job, args.dry_run)
    answer = send(layout, order, _TIMEOUT_S)
    for line in answer.done:
        print(printable(line))
    if answer.error:
        raise HostError(answer.error)
    return 0


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if match := re.fullmatch(pattern, text.strip()):
            return match[1]
        raise ArgumentTypeError(f"{text!r} is not {what}")

    return read
