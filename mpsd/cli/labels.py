"""Print this node's labels as key=value lines, a feature file for Node Feature Discovery.

Names and values are gpu-feature-discovery's, with a few added. The live nvidia.com/mps.ready comes
from `mpsd run --labels-file` alone.
"""

from argparse import ArgumentParser, Namespace

from mpsd.agent.labels_file import describe_node
from mpsd.cli import offline, options

EXAMPLES = """
mpsd labels
mpsd labels --config-file settings.yaml --simulate 8xa100.40gb
mpsd labels --added-labels-only --output /etc/kubernetes/node-feature-discovery/features.d/mpsd
"""


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    offline.add_simulate(parser)
    offline.add_output(parser)
    options.add_labels_choice(parser)


def execute(args: Namespace) -> int:
    config = options.load_config(args)
    node = offline.survey(args)
    plan = offline.plan_on(node, args, config)
    text, warnings = describe_node(options.of(args), config, node, plan)
    offline.warn(warnings + node.faults)
    offline.emit(args, text)
    return 0
