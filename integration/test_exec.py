import os
import signal

import pytest

from integration.doubles.control import on_every
from integration.rig import GPU, MPSD, mpsd_as, standalone
from mpsd.status import State

SHOW = ("sh", "-c", 'echo "$CUDA_MPS_PIPE_DIRECTORY $CUDA_VISIBLE_DEVICES"')


def refused(node, *flags, code=1):
    """What it says instead of running the command."""
    done = node.mpsd("exec", *flags, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (code, "")
    return done.stderr


def as_user(node):
    program = node.spawn(*mpsd_as(1000), "exec", "--", "echo", "ran")
    return program.finish(), program.log


@on_every
def test_it_waits_for_ready_and_leaves_the_daemon_answering(node):
    job = node.spawn(*MPSD, "exec", "--timeout", "2m", "--", *SHOW)
    job.wait_log("waiting up to 120 s: mpsd is not running")
    node.start()
    assert job.finish() == 0
    assert job.log.splitlines()[-1] == f"{node.pipe_dir()} {','.join(node.nvml.uuids)}"
    assert node.limits() == ["25.0", "4G", "4G"]
    assert node.daemon().restarts == 0


def test_it_becomes_the_command_as_a_shell_would_have_started_it(node):
    node.start()
    script = 'echo $$ "$@"; grep SigIgn /proc/self/status; exit 7'
    node.wait_ready()
    job = node.spawn(*MPSD, "exec", "sh", "-c", script, "sh", "--timeout", "--", "a b")
    assert job.finish() == 7
    words, ignored = job.log.splitlines()
    assert words == f"{job.pid} --timeout -- a b"
    assert not int(ignored.split()[1], 16) >> (signal.SIGPIPE - 1) & 1
    assert node.mpsd("exec", "--", "no-such-program").returncode == 127
    assert node.mpsd("exec", "--", node.config_file).returncode == 126
    assert node.mpsd("exec", "--").returncode == 2


def test_one_of_several_resources_needs_only_itself_ready(node):
    node.configure(standalone(train=(2, [0]), serve=(4, [1])))
    node.gate().crash("nvidia.com/train")
    node.start("--standalone")
    done = node.mpsd("exec", "--resource", "serve", "--", *SHOW, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert done.stdout == f"{node.pipe_dir('nvidia.com/serve')} {node.nvml.uuids[1]}\n"
    assert "several resources; pass --resource" in refused(node, code=2)
    assert "no resource 'trian'" in refused(node, "--resource", "trian", code=2)
    assert "nvidia.com/train is" in refused(node, "--resource", "train", "--timeout", "0")


def test_it_never_runs_the_command_with_mps_off(node):
    node.configure("")
    node.start().finish()
    assert "MPS is off" in refused(node)


def test_it_never_runs_the_command_on_the_word_of_a_dead_supervisor(node):
    mpsd = node.start()
    node.wait_ready()
    mpsd.stop(signal.SIGKILL)
    assert "mpsd has died" in refused(node, "--timeout", "0")
    node.mpsd("stop")


def test_it_never_runs_the_command_when_the_status_lags_behind_the_daemon(node):
    mpsd = node.start()
    pid = node.wait_daemon(State.READY).pid
    mpsd.send_signal(signal.SIGSTOP)
    os.kill(pid, signal.SIGKILL)
    assert "cannot connect" in refused(node, "--timeout", "0")


@pytest.mark.root
def test_it_never_runs_the_command_for_a_user_who_cannot_reach_the_daemon(node):
    node.start()
    node.wait_ready()
    assert as_user(node) == (0, "ran\n")
    node.layout.of(GPU).base.chmod(0o700)
    code, said = as_user(node)
    assert (code, "uid 1000 may not connect" in said, "ran\n" in said) == (1, True, False)


@pytest.mark.root
def test_it_says_when_the_command_will_queue_behind_another_user(node):
    node.start()
    node.wait_ready()
    node.connect(uid=1001)
    node.wait_daemon(lambda daemon: daemon.clients)
    assert "will queue until the clients of uid 1001 have left" in node.mpsd("exec", "true").stderr


@pytest.mark.root
@pytest.mark.parametrize(("driver", "warns"), [("550.163.01", True), ("580.178.04", False)])
def test_it_says_when_the_servers_have_another_dev_shm(node, driver, warns):
    node.nvml.load_driver(driver)
    node.layout.shm.mkdir(parents=True)
    bind = f'mount --bind {node.layout.shm} /dev/shm; exec "$@"'
    as_in_the_unit = ("unshare", "--mount", "sh", "-ec", bind, "sh")
    node.start(command=(*as_in_the_unit, *MPSD, "run"))
    node.wait_ready()
    code, said = as_user(node)
    assert (code, "mpsd install --host-shm" in said, said.endswith("ran\n")) == (0, warns, True)
    alike = node.spawn(*as_in_the_unit, *MPSD, "exec", "echo", "ran")
    assert (alike.finish(), alike.log) == (0, "ran\n")
