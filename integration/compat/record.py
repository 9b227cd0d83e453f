"""Write released/ anew, after a release: set release.COMMIT, and run this module with -m."""

import json
import tempfile

from integration.compat import outputs
from integration.compat.release import RECORD, surface, unpack, write_facts
from integration.doubles.control import STAND_IN
from integration.rig import Node
from mpsd.host import procfs


def record(tree):
    for what in ("names", "flags"):
        (RECORD / f"{what}.txt").write_text(surface(tree, what))
    node = Node(STAND_IN)
    node.env["PYTHONPATH"] = tree
    try:
        facts, files = outputs.collect(node)
    finally:
        node.close()
    (RECORD / "outputs.txt").write_text(write_facts(facts))
    for name, text in files.items():
        neutral = text.replace(str(node.base), "/node").replace(procfs.boot_id(), "BOOT_ID")
        (RECORD / name).write_text(json.dumps(json.loads(neutral), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        record(unpack(directory))
