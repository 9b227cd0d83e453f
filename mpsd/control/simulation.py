"""Telling simulated nodes apart. Several can run on one machine, with the same UUIDs."""

import os
from collections.abc import Mapping


def simulated_node(environment: Mapping[str, str]) -> str:
    """The stand-in for NVML that a process would load, or nothing on a real node.

    A driver's own library is a link to a file with the driver's version in its name.
    """
    for directory in filter(None, environment.get("LD_LIBRARY_PATH", "").split(":")):
        if os.path.exists(library := f"{directory}/libnvidia-ml.so.1"):
            library = os.path.realpath(library)
            return library if library.endswith(".so.1") else ""
    return ""
