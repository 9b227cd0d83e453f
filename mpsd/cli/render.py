"""Write any form of sharing settings as the YAML that the device plugin reads.

Lines that the plugin would refuse are corrected or left out; mpsd's own keys are kept. It
would refuse tiers, so they become equal replicas, unless --standalone says that it is not in use.
"""

from argparse import ArgumentParser, Namespace

from mpsd.cli import offline, options
from mpsd.config.render import render

EXAMPLES = """
mpsd render --config-file user-data.toml
mpsd render --config-file values.yaml --config-name mps-4 --output /etc/nvidia/plugin.yaml
apiclient get settings | mpsd render --config-file -
"""


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser)
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    offline.add_output(parser)


def execute(args: Namespace) -> int:
    config = options.load_config(args)
    root = str(options.layout_for(args, config).root)
    text = render(
        config,
        mps_root=root,
        standalone=args.standalone,
        mig_strategy=options.of(args).mig_strategy,
    )
    offline.warn(config.warnings_for(standalone=args.standalone))
    offline.emit(args, text)
    return 0
