"""Nothing in the release's record has gone or changed. Additions pass."""

import inspect
import json
from inspect import Parameter

import pytest

from integration.compat import outputs
from integration.compat.release import RECORD, read_facts, run_on, surface, write_facts
from integration.compat.surface import read_names
from integration.rig import CHECKOUT
from mpsd import codec
from mpsd.host import procfs
from mpsd.mig.record import StateDir
from mpsd.root.layout import Layout
from mpsd.status import Status
from mpsd.stock_plugin.policy import View
from mpsd.supervisor.state import StateFile

BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
THE_REST = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters(text):
    return inspect.signature(eval(f"lambda {text.removeprefix('async ')[1:-1]}: 0")).parameters


def still_serves(old, new):
    """Whether every use of what the record describes as `old` also fits `new`."""
    if not old.endswith(")") or not new.endswith(")"):
        return old in ("", new)
    if old.startswith("async") != new.startswith("async"):
        return False
    was, now = parameters(old), parameters(new)
    order = [[p.name for p in each.values() if p.kind in BY_POSITION] for each in (was, now)]
    kinds = [{p.kind for p in each.values() if p.kind in THE_REST} for each in (was, now)]
    needed = [{p.name for p in each.values() if is_required(p)} for each in (was, now)]
    return (
        order[1][: len(order[0])] == order[0]
        and (order[0] == order[1] or Parameter.VAR_POSITIONAL not in kinds[0])
        and kinds[0] <= kinds[1]
        and needed[1] <= needed[0]
        and all(
            name in now and now[name].kind in (p.kind, Parameter.POSITIONAL_OR_KEYWORD)
            for name, p in was.items()
            if p.kind not in THE_REST
        )
    )


def is_required(parameter):
    return parameter.default is parameter.empty and parameter.kind not in THE_REST


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("(a, b=..., *, c=...)", True),
        ("(a=..., b=..., c=..., d=..., **rest)", True),
        ("(a, *, c=...)", False),
        ("(a, b=...)", False),
        ("(x, b=..., *, c=...)", False),
        ("(b=..., a=..., *, c=...)", False),
        ("(a, d=..., b=..., *, c=...)", False),
        ("(a, b, *, c=...)", False),
        ("(a, b=..., *, c=..., d)", False),
        ("(a, *, b=..., c=...)", False),
        ("(a, /, b=..., *, c=...)", False),
        ("async (a, b=..., *, c=...)", False),
        ("", False),
    ],
)
def test_what_counts_as_a_change_of_parameters(new, fits):
    assert still_serves("(a, b=..., *, c=...)", new) == fits


def test_every_name_imports_by_its_path_and_takes_its_arguments():
    record = RECORD / "names.txt"
    released, found = read_names(record.read_text()), read_names(surface(CHECKOUT, "names", record))
    broken = [
        f"{module}.{name} {old} is now {found[module].get(name, 'gone')}"
        for module, names in released.items()
        for name, old in names.items()
        if name not in found[module] or not still_serves(old, found[module][name])
    ]
    # The release refuses a whole status or state for one value that it does not know.
    broken += [
        f"{module}.{name} is a new value in a saved file"
        for module in ("mpsd.status", "mpsd.gpu.model")
        for name, new in found[module].items()
        if new.startswith("=") and name not in released[module]
    ]
    assert not broken, "\n".join(broken)


def test_a_program_written_for_the_release_runs(release, tmp_path):
    for name, tree in (("release", release), ("checkout", CHECKOUT)):
        assert run_on(tree, RECORD / "caller.py", tmp_path / name).endswith("done\n")


def assert_none_gone(record, facts):
    gone = read_facts((RECORD / record).read_text()) - facts
    assert not gone, f"gone or changed since the release:\n{write_facts(gone)}"


def test_every_flag_keeps_its_default_and_choices():
    assert_none_gone("flags.txt", read_facts(surface(CHECKOUT, "flags", RECORD / "flags.txt")))


def test_every_json_key_label_and_metric_is_still_written(node):
    facts, _ = outputs.collect(node)
    assert_none_gone("outputs.txt", facts)


def cut_to(model, value):
    """`value`, without the keys that `model` lacks."""
    if isinstance(model, dict) and isinstance(value, dict):
        return {key: cut_to(model[key], value[key]) for key in model.keys() & value.keys()}
    if isinstance(model, list) and isinstance(value, list):
        return [cut_to(*pair) for pair in zip(model, value, strict=True)]
    return value


OPENERS = {
    "state.json": lambda path: StateFile(Layout(path.parents[1])).load(),
    "status.json": lambda path: codec.decode(Status, json.loads(path.read_text())),
    "plugin.json": lambda path: codec.decode(View, json.loads(path.read_text())),
    "mig.json": lambda path: StateDir(path.parent).load(),
}


@pytest.mark.parametrize("name", OPENERS)
def test_a_file_that_the_release_saved_opens_whole(name, tmp_path):
    path = Layout(tmp_path).own_dir / name
    path.parent.mkdir()
    path.write_text((RECORD / name).read_text().replace("BOOT_ID", procfs.boot_id()))
    saved = json.loads(path.read_text())
    if name == "state.json":
        del saved["version"], saved["boot_id"]  # its header
    assert cut_to(saved, codec.encode(OPENERS[name](path))) == saved
