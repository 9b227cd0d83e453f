"""Checks what offers the shares to the kubelet."""

from mpsd.doctor.check_neighbours import check_plugin
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Findings, fail, ok, warn
from mpsd.root.served import STARTING, read_served
from mpsd.text import count


def check_plugins(facts: NodeFacts) -> Findings:
    """mpsd's own say what is wrong with them. NVIDIA's has to be looked at."""
    servers = read_served(facts.layout)
    for command, served in servers.items():
        again = facts.mpsd(command, "--check") + "  # passes once that is mended"
        for problem in served.problems:
            yield (warn if problem == STARTING else fail)(f"mpsd {command}: {problem}", again)
        if not served.problems:
            yield ok(f"mpsd {command} serves {count(len(served.uuids), 'device')}")
    if not (servers and facts.settings.standalone):
        yield from check_plugin(facts)
