"""`mpsd mount-shm`, each time in a mount namespace that ends with the test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.root


@pytest.fixture
def shell(tmp_path):
    """Run a script in `tmp_path`, with the root at ./mps."""

    def run(script):
        prelude = """
            mpsd() { "$PYTHON" -m mpsd "$@"; }
            mounts() { grep " $PWD/" /proc/self/mounts || :; }
        """
        return subprocess.run(
            ["unshare", "--mount", "--propagation=private", "bash", "-ec", prelude + script],
            cwd=tmp_path,
            env=os.environ
            | {
                "MPSD_ROOT": "mps",
                "PYTHON": sys.executable,
                "PYTHONPATH": str(Path(__file__).parents[1]),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        ).stdout.splitlines()

    return run


def test_it_has_nvidias_options_and_is_open_to_every_user(shell, tmp_path):
    _, mount, modes = shell("umask 077; mpsd mount-shm; mounts; echo $(stat -c %a mps mps/shm)")
    assert mount.startswith(f"shm {tmp_path}/mps/shm tmpfs rw,nosuid,nodev,noexec,relatime")
    assert modes == "755 1777"
    unit = (Path(__file__).parents[1] / "units/shm.mount").read_text()
    assert f"={mount.split()[3].removeprefix('rw,').partition(',size=')[0]},mode=1777," in unit


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("--size 64M", 64 << 20),
        ("--size 2Gi", 2 << 30),
        ("", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2),
    ],
)
def test_size(shell, flags, size):
    shown = shell(f"mpsd mount-shm {flags}; df --block-size=1 --output=size mps/shm")[-1]
    assert int(shown) == pytest.approx(size, rel=0.001)


@pytest.mark.parametrize("mount", ["mpsd mount-shm", "mkdir -p a mps/shm; mount --bind a mps/shm"])
def test_a_live_mount_is_left_alone(shell, mount):
    lines = shell(f"""{mount}; echo kept > mps/shm/job
        mpsd mount-shm --size 1M; cat mps/shm/job; mounts | wc -l""")
    assert "is mounted already" in lines[-3]
    assert lines[-2:] == ["kept", "1"]


def test_racing_callers_mount_once(shell):
    assert shell("for _ in 1 2 3 4 5 6; do mpsd mount-shm & done; wait; mounts | wc -l")[-1] == "1"


def test_a_link_is_not_followed(shell):
    message, code = shell("mkdir a mps; ln -s ../a mps/shm; mpsd mount-shm || echo $?; mounts")
    assert (code, message.endswith("remove the file or link that is in the way")) == ("1", True)


def test_without_the_privilege_it_says_so(shell):
    (message,) = shell('setpriv --bounding-set=-sys_admin "$PYTHON" -m mpsd mount-shm')
    assert message.endswith("run this as root; a container has to be privileged")
