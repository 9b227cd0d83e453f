"""A node with two resources: faults hit TRAIN, and SERVE must not notice."""

import os
import signal

from integration.rig import standalone
from integration.waiting import eventually
from mpsd.gpu.model import ComputeMode
from mpsd.status import State

TRAIN, SERVE = "nvidia.com/train", "nvidia.com/serve"
ORIGINAL_MODES = [ComputeMode.PROHIBITED, ComputeMode.DEFAULT, ComputeMode.DEFAULT]
IMPATIENT = ("--probe-timeout", "2")  # for the tests of hangs
BROKEN = "version: v1\nsharing: {mps: {resources: [{name: gpu, replicas: many}]}}\n"


def config(replicas=4, gpus=(0, 1)):
    """With no replicas, TRAIN is left out."""
    train = {"train": (replicas, list(gpus))} if replicas else {}
    return standalone(**train, serve=(2, [2]))


class Pin:
    """A file, held so that its inode's number cannot pass to another."""

    def __init__(self, path):
        self._path, self._fd = path, os.open(path, os.O_PATH)

    @property
    def in_place(self):
        return self._path.exists() and os.path.samestat(os.fstat(self._fd), self._path.stat())

    def __del__(self):
        os.close(self._fd)


class Scene:
    def __init__(self, node):
        self.node = node
        self.mpsd = None
        self.modes_at_end = list(ORIGINAL_MODES)
        self.bystander = None
        self.pipe_dirs = {}
        self.ready_file = None  # as it was when the node last converged
        node.env["MPSD_STANDALONE"] = "1"
        node.nvml.set_gpus("3xv100.16gb")
        node.nvml.set_compute_mode(0, ORIGINAL_MODES[0])
        node.configure(config())

    def launch(self, *flags):
        self.mpsd = self.node.start(*flags)
        return self.mpsd

    def start(self, *flags):
        """Start mpsd and let it converge. Returns the pid of TRAIN's daemon."""
        self.launch(*flags)
        return self.converge()

    def converge(self, replicas=4, gpus=2, other_than=None):
        """Wait until the node is ready, and check that it truly is. Returns TRAIN's pid."""
        node = self.node

        def settled(status):
            by_name = {daemon.resource: daemon for daemon in status.daemons}
            train = by_name.get(TRAIN)
            if not (status.ready and status.pid == self.mpsd.pid and SERVE in by_name):
                return False
            if not replicas:
                return train is None
            shape = train and train.limits and (train.limits.replicas, len(train.limits.gpus))
            return shape == (replicas, gpus) and train.pid != other_than

        status = node.wait_status(settled, "the node to converge")
        self.ready_file = Pin(node.layout.ready)
        for daemon in status.daemons:
            self._check(daemon)
        self.bystander = self.bystander or node.daemon_pid(SERVE)
        assert node.daemon_pid(SERVE) == self.bystander
        assert all(pin.in_place for pin in self.pipe_dirs.values())
        return node.daemon_pid(TRAIN)

    def _check(self, daemon):
        node, limits = self.node, daemon.limits
        expected = [
            f"{100 // limits.replicas}.0",
            *[f"{16 // limits.replicas}G"] * len(limits.gpus),
        ]
        assert node.limits(daemon.resource, len(limits.gpus)) == expected
        assert node.daemon_pid(daemon.resource) == daemon.pid
        assert node.layout.of(daemon.resource).started.exists()
        modes = node.nvml.compute_modes()
        assert {modes[gpu.index] for gpu in limits.gpus} == {ComputeMode.EXCLUSIVE_PROCESS}
        if daemon.resource not in self.pipe_dirs:
            self.pipe_dirs[daemon.resource] = Pin(node.pipe_dir(daemon.resource))

    def train(self, check=State.READY):
        return self.node.wait_daemon(check, TRAIN)

    def down(self, state, reason=""):
        """Wait until TRAIN is in this state for this reason, and check that nothing says ready."""
        daemon = self.train(lambda daemon: daemon.state is state and reason in daemon.reason)
        layout = self.node.layout
        eventually(lambda: not layout.ready.exists() and not layout.of(TRAIN).started.exists())
        assert not self.node.status().ready
        return daemon

    def probes(self, number=3, resource=SERVE):
        """Let mpsd go round a few times: the way to see that something does not happen."""
        log = self.node.layout.of(resource).control_log
        before = log.read_text().count("Accepting connection")
        eventually(lambda: log.read_text().count("Accepting connection") >= before + number)

    def undisturbed(self, pid, replicas=4):
        """Check that TRAIN has kept its daemon, and the node its `.ready` at every moment."""
        self.probes()
        assert self.ready_file.in_place
        assert self.converge(replicas) == pid

    def kill_mpsd(self):
        self.mpsd.stop(signal.SIGKILL)
        assert not self.node.status().ready

    def stop(self):
        """What must hold after every fault: a stop leaves the node as it was found."""
        if self.mpsd.poll() is None:
            assert self.bystander in (None, self.node.daemon_pid(SERVE))
            assert self.mpsd.stop(signal.SIGINT) == 0
        self.check_stopped()

    def check_stopped(self):
        node = self.node
        ours = {program.pid for program in node.programs}
        eventually(lambda: set(node.processes()) <= ours, "mpsd's processes to end", within_s=10)
        assert node.nvml.compute_modes() == self.modes_at_end
        assert not [*node.root.glob(".ready"), *node.root.glob("*/*/.started")]
        assert all(pin.in_place for pin in self.pipe_dirs.values())
        self.bystander = None


def connect(scene, resource=TRAIN):
    """A job that mpsd has seen."""
    job = scene.node.connect(resource)
    scene.node.wait_daemon(lambda daemon: job.pid in [c.pid for c in daemon.clients], resource)
    return job
