"""Describe the mpsd on PYTHONPATH, whichever version it is.

surface.py flags [RECORD] each command's flags, or those of the commands in that record
surface.py names          each module's public names, with their parameters
surface.py names RECORD   the same, for the modules and names in that record

Each module is the first of mpsd that its process imports, so none can lean on another's import.
"""

import argparse
import ast
import importlib
import inspect
import logging
import os
import sys
import traceback
from enum import Enum
from pathlib import Path
from typing import Protocol, TypeVar


class Default:
    def __repr__(self):
        return "..."


def defined_names():
    """By module, the public names that its own source defines."""
    tree, modules = Path(os.environ["PYTHONPATH"]), {}
    for path in sorted(tree.glob("mpsd/**/*.py")):
        module = ".".join(path.relative_to(tree).with_suffix("").parts).removesuffix(".__init__")
        if not module.endswith("__main__"):
            names = (name for each in ast.parse(path.read_text()).body for name in bound_by(each))
            modules[module] = sorted({n for n in names if n[0] != "_" or n == "__version__"})
    return modules


def bound_by(statement):
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []


def read_names(text):
    """From what `names` prints: {module: {name: the rest of its line}}."""
    modules = {}
    for line in text.splitlines():
        if line.startswith(" "):
            name, _, rest = line.strip().partition(" ")
            modules[next(reversed(modules))][name] = rest
        else:
            modules[line] = {}
    return modules


def print_module(module, names):
    scope = {}
    exec(f"import {module}; dotted = {module}", scope)
    print(module)
    for name in names:
        try:
            exec(f"from {module} import {name} as value", scope)
        except ImportError:
            continue
        value = scope["value"]
        assert getattr(scope["dotted"], name) is value, f"{module}.{name} is two things"
        if not isinstance(value, logging.Logger | TypeVar):
            print(f"  {name} {described(value)}".rstrip())
        if inspect.isclass(value) and is_ours(value):
            for member, text in sorted(members(value)):
                print(f"  {name}.{member} {text}".rstrip())
    loaded = {each for name, each in sys.modules.items() if name.startswith("mpsd.")}
    files = [each.__file__ for each in loaded if vars(each).get("__file__")]
    assert len(files) == len(set(files)), f"importing {module} runs a file twice"


def is_ours(value):
    return value.__module__.partition(".")[0] == "mpsd"


def members(kind):
    if issubclass(kind, Enum):
        yield from ((each.name, f"= {each.value!r}") for each in kind)
    own = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        own |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    for name in own.keys() - set(getattr(kind, "__members__", ())) - {"__init__", "__new__"}:
        special = name.endswith("__") and inspect.isfunction(own[name]) and is_ours(own[name])
        if name[0] != "_" or (special and "annotate" not in name):
            yield name, described(getattr(kind, name, None))


def described(value):
    """The parameters of a function or class. Nothing for a constant, field or property."""
    if inspect.isclass(value):
        if issubclass(value, Enum) or Protocol in value.__bases__ or not is_ours(value):
            return ""
        constructors = (c for c in (value.__init__, value.__new__) if inspect.isfunction(c))
        if (constructor := next(constructors, None)) is None:
            return "(*args)" if issubclass(value, Exception) else "()"
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
    elif inspect.isroutine(value) and callable(value):
        parameters = inspect.signature(value).parameters.values()
    else:
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else Default())
        for p in parameters
    ]
    return "async " * inspect.iscoroutinefunction(value) + str(inspect.Signature(bare))


def print_names(modules):
    for library in ("anyio", "yaml", "prometheus_client"):  # once, not in each child
        importlib.import_module(library)
    failed = False
    for module, names in modules.items():
        if os.fork() == 0:
            try:
                print_module(module, names)
            except Exception:
                traceback.print_exc()
                os._exit(1)
            sys.stdout.flush()
            os._exit(0)
        failed |= os.wait()[1] != 0
    sys.exit(failed)


def print_flags(command, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                print_flags(f"{command} {name}", child)
            return
    defaults = vars(parser.parse_args([]))  # which fails if a flag has become required
    for action in parser._actions:
        words = ["switch" if action.nargs == 0 else "value"]
        words += [f"default={defaults[action.dest]}"] if action.dest in defaults else []
        words += [f"choice={choice}" for choice in action.choices or ()]
        for flag in action.option_strings:
            if flag != "-h":
                print(f"{command} {flag}:", *words)


def main(what, record=None):
    if what == "flags":
        cli = importlib.import_module("mpsd.cli.main")
        print_flags("mpsd", cli.main_parser())
        text = Path(record).read_text() if record else ""
        for name in (each for each in cli.COMMANDS if not record or f"mpsd {each} " in text):
            print_flags(f"mpsd {name}", cli.command_parser(name))
    elif record:
        modules = read_names(Path(record).read_text())
        print_names({m: [n for n in names if "." not in n] for m, names in modules.items()})
    else:
        print_names(defined_names())


if __name__ == "__main__":
    main(*sys.argv[1:])
