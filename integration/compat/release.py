"""The last release: its code, from this repository's history, and its record."""

import subprocess
import sys
from pathlib import Path

from integration.rig import CHECKOUT

COMMIT = "e1e2fda"
RECORD = Path(__file__).with_name("released")


def unpack(directory):
    """Put the release's package in `directory`, for PYTHONPATH. A shallow clone lacks it."""
    git = ["git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT]  # tests often run as root
    archive = subprocess.check_output([*git, "archive", COMMIT, "mpsd"])
    subprocess.run(["tar", "-xC", directory], input=archive, check=True)
    return directory


def run_on(tree, *arguments):
    """What a fresh interpreter prints, with the mpsd of `tree` and no variable of the caller's."""
    return subprocess.check_output(
        [sys.executable, "-P", *arguments], env={"PYTHONPATH": str(tree)}, text=True
    )


def surface(tree, *arguments):
    return run_on(tree, Path(__file__).with_name("surface.py"), *arguments)


def read_facts(text):
    """Lines of `subject: word word`, as a set of (subject, word)."""
    rows = (line.split(": ") for line in text.splitlines())
    return {(subject, word) for subject, words in rows for word in words.split()}


def write_facts(facts):
    rows = {}
    for subject, word in sorted(facts):
        rows.setdefault(subject, []).append(word)
    return "".join(f"{subject}: {' '.join(words)}\n" for subject, words in rows.items())
