"""Block until MPS is ready, then exit 0. Exit 1, with the reason, at the timeout.

A `.ready` that a dead supervisor left does not count. Given --config-file, readiness counts only
once the supervisor has applied that file as it is now. The file may also be the one that
`mpsd run --plugin-config` keeps.
"""

from argparse import ArgumentParser, Namespace

from mpsd.cli import options
from mpsd.cli.parser import duration
from mpsd.errors import ConfigError
from mpsd.host.config_file import DEFAULT_CONFIG_FILE
from mpsd.root.waiting import await_ready
from mpsd.text import say

EXAMPLES = f"""
mpsd wait --timeout 2m
mpsd wait --config-file {DEFAULT_CONFIG_FILE}
mpsd wait --resource nvidia.com/gpu.shared --timeout 0
"""


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    parser.add_argument("--resource", metavar="NAME", help="wait for this resource alone")
    parser.add_argument(
        "--timeout", type=duration, metavar="TIME", help="0 looks once (default: no limit)"
    )


def execute(args: Namespace) -> int:
    if args.config_file and not options.of(args).can_read_again:
        raise ConfigError(
            "wait follows the config as it changes, so it cannot be standard input or a pipe; "
            "give --config-file a file"
        )
    await_ready(options.find_layout(args), args.config_file, args.resource, args.timeout, say)
    return 0
