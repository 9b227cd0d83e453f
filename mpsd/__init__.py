"""A supervisor for NVIDIA's Multi-Process Service."""

import importlib
import sys
from importlib.machinery import ModuleSpec

__version__ = "0.2.0.dev0"


def keep_released_names(module: str) -> None:
    """For a module that some of them have left."""
    vars(sys.modules[module])["__getattr__"] = lambda name: _released(module, name)


def _released(module: str, name: str) -> object:
    if name.startswith("__"):  # the import system's own questions
        raise AttributeError(name)
    return importlib.import_module("mpsd.compat").released_name(module, name)


class _ReleasedModules:
    """The last finder of all, so `mpsd.compat` is loaded only for a module that has moved."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        ours = name.startswith("mpsd.") and name != "mpsd.compat"
        return importlib.import_module("mpsd.compat").released_module(name) if ours else None


sys.meta_path.append(_ReleasedModules)
