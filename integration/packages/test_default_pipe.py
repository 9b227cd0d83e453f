"""`mpsd install --default-pipe`, with NVIDIA's own libcuda and control daemon."""

import pytest

from integration.packages.host import LIBCUDA, OWN_PYTHON, REMOVE, configure, install, traces
from integration.vm.service import PIPE_DIR, Service
from mpsd.nvidia import CONTROL_BINARY
from mpsd.systemd.units import DEFAULT_PIPE_DIR as PATH

pytestmark = pytest.mark.packages

AS_USER = "setpriv --reuid=1000 --regid=1000 --clear-groups"
CU_INIT = f"""{AS_USER} {OWN_PYTHON} -IS -c \
    "import ctypes, os; print(os.getpid()); ctypes.CDLL('{LIBCUDA}').cuInit(0)" """
# What a container runtime does for `--volume /tmp/nvidia-mps:/tmp/nvidia-mps`.
CONTAINER = f"""mkdir -p /run/volume; unshare --mount sh -ec '
    busybox mount --bind {PATH} /run/volume; busybox mount -t tmpfs none /tmp
    mkdir {PATH}; busybox mount --move /run/volume {PATH}; exec sleep infinity' & echo $!"""


def assert_cuda_reaches_the_daemon(guest, launcher=""):
    """With no GPU its server fails, so the daemon's log is the proof."""
    pid = guest.run(f"{launcher} {CU_INIT}")
    guest.wait_until(f"grep 'NEW CLIENT {pid} from user 1000' {PIPE_DIR}/../log/control.log")


@pytest.fixture(scope="module")
def service(guest):
    configure(guest)
    before = traces(guest)
    install(guest, "deb", "old")
    yield Service(guest)
    guest.run(f"{REMOVE['deb']}; rm -f {PATH}.*", timeout_s=900)
    assert traces(guest) == before


def test_a_hand_started_daemon_is_not_hidden(guest, service):
    guest.run(f"{AS_USER} {CONTROL_BINARY} -d")
    guest.wait_until(f"test -S {PATH}/control")
    refused = guest.attempt("mpsd install --default-pipe gpu")
    guest.run(f"echo quit | {AS_USER} {CONTROL_BINARY}")
    guest.wait_until(f"! pgrep nvidia-cuda-mps && rm -r {PATH}")
    assert (refused.code, "would hide it" in refused.output) == (1, True)


def test_clients_keep_their_path(guest, service):
    guest.run(f"mkdir /run/elsewhere; {AS_USER} ln -s /run/elsewhere {PATH}")
    printed = guest.run("mpsd install --host-shm --default-pipe gpu")
    guest.run(printed.rpartition("next: ")[2], timeout_s=600)
    assert guest.run(f"ls -A /run/elsewhere; readlink {PATH}.*") == "/run/elsewhere"
    assert guest.run("systemd-analyze verify /etc/systemd/system/*.mount") == ""
    assert guest.attempt(f"{AS_USER} mv {PATH} /tmp/mine").code == 1

    # A cleaning that takes everything else. The guest's policy would not let it see the mount.
    guest.run(
        "trap 'echo 1 >/sys/fs/selinux/enforce' EXIT; echo 0 >/sys/fs/selinux/enforce; "
        "touch /tmp/litter; echo 'e /tmp - - - 0' | systemd-tmpfiles --clean -"
    )
    guest.run("test ! -e /tmp/litter && grep -x 1 /sys/fs/selinux/enforce")
    assert_cuda_reaches_the_daemon(guest)

    container = guest.run(CONTAINER)
    guest.wait_until(f"grep -x sleep /proc/{container}/comm")
    guest.run("systemctl stop mpsd; systemctl start mpsd", timeout_s=600)
    assert_cuda_reaches_the_daemon(guest, f"nsenter --mount --target {container}")

    guest.reboot()
    service.await_serving(4)
    assert guest.attempt("journalctl --boot | grep 'ordering cycle'").code == 1
    assert_cuda_reaches_the_daemon(guest)


def test_what_install_advises_on_a_change_keeps_the_daemon(guest, service):
    daemon = service.daemon_pid()
    for flags in ("--default-pipe other", ""):
        *_, note, following = guest.run(f"mpsd install --host-shm {flags}").splitlines()
        guest.run(f"{following.removeprefix('next: ')}; {note.split('`')[1]}", timeout_s=600)
        service.await_serving(4)
        assert service.daemon_pid() == daemon
        mounts = guest.attempt(f"grep ' {PATH} ' /proc/self/mountinfo").output
        assert "/other/pipe" in mounts if flags else mounts == ""
    guest.run("mpsd install --host-shm --default-pipe gpu; systemctl daemon-reload")
    guest.run("systemctl restart mpsd", timeout_s=600)
    assert service.threads(str(PATH)) == 25
