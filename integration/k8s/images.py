"""Build deploy/Containerfile on this machine, over a base that is made like NVIDIA's."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from integration.doubles.plugin import stock_program
from integration.manifests import IMAGE, OWN_IMAGE
from integration.rig import CHECKOUT, DOUBLES
from integration.vm.image import CACHE, lay_out

# The base has no Python, so the stand-in borrows the one that the Containerfile adds.
_STAND_IN = """\
#!/opt/mpsd/bin/python3
import os, sys
paths = {"PYTHONHOME": "/opt/mpsd", "PYTHONPATH": "/stand-in"}
argv = ["nvidia-device-plugin", "-m", "integration.doubles.plugin_main"]
os.execve(sys.executable, argv, os.environ | paths)
"""


def build_images(directory: Path) -> None:
    """Leave {base,mpsd,standalone,pause}.tar there. The plugin is NVIDIA's if we have it."""
    programs = directory / "programs"
    lay_out({"/usr/bin/mps-control-daemon": "to be replaced"}, programs)
    if os.environ.get("NVIDIA_PLUGIN_BIN"):
        names = ("nvidia-device-plugin", "config-manager")
        lay_out({f"/usr/bin/{name}": stock_program(name) for name in names}, programs)
    else:
        files = {f"/stand-in/integration/doubles/{p.name}": p for p in DOUBLES.glob("plugin_*.py")}
        files["/usr/bin/nvidia-device-plugin"] = _STAND_IN
        lay_out(files, programs)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
        target = ["--python-version=3.11", "--target", programs / "stand-in"]
        subprocess.run([*pip, *target, "grpcio"], check=True)
    script = [CHECKOUT / "integration/k8s/build-images", CACHE / "containers", IMAGE, OWN_IMAGE]
    subprocess.run(
        ["unshare", "--mount", "--propagation=private", *script], cwd=directory, check=True
    )


def layers(archive: Path) -> list[set[str]]:
    """The names of the files in each layer of an image, from the bottom up."""
    found = []
    with tarfile.open(archive) as image:
        for name in json.load(image.extractfile("manifest.json"))[0]["Layers"]:
            with tarfile.open(fileobj=image.extractfile(name)) as layer:
                found.append({f"/{member.name}" for member in layer if not member.isdir()})
    return found
