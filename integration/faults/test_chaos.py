"""Random faults against NVIDIA's binaries, for minutes: `make chaos`.

CHAOS_SEED and CHAOS_FAULTS choose another run. After each fault the node must converge by itself,
with every check that the other fault tests make.
"""

import os
import random
import shutil
import signal
import socket
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from integration.doubles.control import GET_THREADS, STAND_IN, on, on_real
from integration.doubles.log_reader import LogReader
from integration.doubles.nvml import Error
from integration.faults.scene import BROKEN, IMPATIENT, SERVE, TRAIN, config, connect
from integration.waiting import alive, eventually, wait_gone
from mpsd.control.log import MAX_LOG_BYTES
from mpsd.status import ReloadResult, State
from mpsd.supervisor.daemon_task import STABLE_S

pytestmark = pytest.mark.chaos

SEED = int(os.environ.get("CHAOS_SEED", "1"))
FAULTS = int(os.environ.get("CHAOS_FAULTS", "1000"))
FLAGS = (*IMPATIENT, "--probe-interval", "0.1")
MIB = 1 << 20


class Chaos:
    """Each public method but `run` is a fault, and checks what must follow from it."""

    def __init__(self, scene):
        self._scene, self._node = scene, scene.node
        self._random = random.Random(SEED)
        self._gate = scene.node.gate()
        self._replicas = 4
        self._reader = LogReader(scene.node)
        self._launch()
        self._pid = scene.converge()
        self._quick_deaths = 0

    def kill(self):
        os.kill(self._pid, self._random.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1]))
        self._replaced()

    def freeze(self):
        os.kill(self._pid, signal.SIGSTOP)
        self._replaced()

    def silent_connection(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
            silent.connect(str(self._node.pipe_dir(TRAIN) / "control"))
            self._replaced()

    def crash_on_start(self):
        self._gate.crash(TRAIN)
        os.kill(self._pid, signal.SIGKILL)
        self._scene.down(State.BACKING_OFF, "simulated crash")
        self._gate.crash(TRAIN, on=False)
        self._quick_deaths += 2
        self._replaced()

    def delete_pipe_dir(self):
        del self._scene.pipe_dirs[TRAIN]
        shutil.rmtree(self._node.pipe_dir(TRAIN).rename(self._node.base / "deleted"))
        self._replaced()

    def plant_link(self):
        link, target = self._node.base / "link", self._node.base / "target"
        link.symlink_to(target)
        link.replace(self._node.pipe_dir(TRAIN) / self._random.choice(["control_lock", "log"]))
        self.kill()
        assert not target.exists()

    def delete_socket(self):
        name = self._random.choice(["control", "control_privileged"])
        (self._node.pipe_dir(TRAIN) / name).unlink()
        self._replaced()

    def delete_own_file(self):
        layout = self._node.layout
        own = (layout.status_file, layout.state_file, layout.instance_lock)
        path = self._random.choice([layout.ready, layout.of(TRAIN).started, *own])
        path.unlink()
        eventually(path.exists)
        assert self._scene.converge(self._replicas) == self._pid

    def hold_front_end(self):
        holder = self._node.hold_front_end(TRAIN)
        self._scene.train(lambda daemon: "front end" in daemon.reason)
        holder.finish()
        self._kept()

    def raise_limits(self):
        before = self._node.limits(TRAIN)
        commands = ["active_thread_percentage 100", "device_pinned_mem_limit 0 0M"]
        self._node.ask(f"set_default_{self._random.choice(commands)}", resource=TRAIN)
        eventually(lambda: self._node.limits(TRAIN) == before)
        assert self._scene.converge(self._replicas) == self._pid

    def flood_log(self):
        log = self._node.layout.of(TRAIN).control_log
        with log.open("a") as file:
            file.write("flood\n" * (MAX_LOG_BYTES // 5))
        eventually(lambda: log.stat().st_size < MAX_LOG_BYTES)
        self._kept()

    def change_replicas(self):
        self._replicas = self._random.choice([2, 4, 8, 16])
        self._node.configure(config(self._replicas))
        self._kept()

    def reload(self):
        asked_at = time.time()
        self._scene.mpsd.send_signal(signal.SIGHUP)
        self._node.wait_status(lambda status: status.last_reload.read_at >= asked_at)
        self._kept()

    def spoil_config(self):
        if self._random.random() < 0.5:
            self._node.configure(BROKEN)
        else:
            self._node.config_file.unlink()
        self._node.wait_status(lambda status: status.last_reload.result is ReloadResult.REFUSED)
        self._kept()
        self.change_replicas()

    def empty_config_for_a_moment(self):
        self._node.config_file.write_text("")
        self._scene.mpsd.send_signal(signal.SIGHUP)
        self.change_replicas()

    def drop_resource(self):
        self._node.configure(config(replicas=0))
        self._scene.converge(replicas=0)
        self._node.configure(config(self._replicas))
        self._replaced()

    def break_nvml(self):
        self._node.nvml.fail("nvmlInit", Error.DRIVER_NOT_LOADED)
        self.reload()
        self.kill()
        self._node.nvml.heal()

    def lose_gpu(self):
        self._node.nvml.lose(1)
        self.reload()
        self._scene.train(lambda daemon: daemon.degraded)
        self._node.nvml.recover(1)
        self._scene.train(lambda daemon: not daemon.degraded)
        self._kept()

    def stall_log_reader(self):
        self._reader.stall()
        self.kill()
        self._reader.resume()

    def kill_mpsd(self):
        self._scene.kill_mpsd()
        if self._random.random() < 0.3:
            os.kill(self._pid, signal.SIGKILL)
            self._launch()
            self._replaced()
        else:
            self._launch()
            assert self._scene.converge(self._replicas) == self._pid

    def _launch(self):
        self._scene.mpsd = self._node.start(*FLAGS, preexec_fn=self._reader.attach)

    def _replaced(self):
        was_ready, old = self._scene.ready_file, self._pid
        self._pid = self._scene.converge(self._replicas, other_than=old)
        assert not was_ready.in_place
        assert not alive(old)
        self._quick_deaths += 1
        if self._quick_deaths >= 3:  # or the run would spend its time in backoff
            time.sleep(STABLE_S)
            self._quick_deaths = 0

    def _kept(self):
        was_ready = self._scene.ready_file
        assert self._scene.converge(self._replicas) == self._pid
        assert was_ready.in_place

    def run(self, number, spare=()):
        """Yields each fault's name, after it."""
        faults = vars(type(self))
        names = [name for name in faults if name[0] != "_" and name not in ("run", *spare)]
        slow = ("freeze", "silent_connection", "drop_resource")
        weights = [1 if name in slow else 3 for name in names]
        for at, name in enumerate(self._random.choices(names, weights, k=number), start=1):
            try:
                getattr(self, name)()
            except AssertionError as error:
                error.add_note(f"in fault {at}, {name}, of CHAOS_SEED={SEED}")
                raise
            yield name
        assert "Traceback" not in self._reader.program.log


class ChaosWithJobs(Chaos):
    """The faults that take a server, and so the stand-in."""

    kill_mpsd, stall_log_reader, reload = Chaos.kill_mpsd, Chaos.stall_log_reader, Chaos.reload

    def fault_on_one_gpu(self):
        culprit, idle = connect(self._scene, SERVE), connect(self._scene, SERVE)
        culprit.use_bad_pointer()
        wait_gone(idle.server)
        self._lost(SERVE, culprit, idle)
        assert self._scene.converge(self._replicas) == self._pid

    def fault_on_several_gpus(self):
        culprit, healthy = connect(self._scene), connect(self._scene)
        culprit.use_bad_pointer()
        self._scene.down(State.BLOCKED, "FAULT")
        culprit.leave()
        assert self._scene.converge(self._replicas) == self._pid
        assert healthy.undisturbed
        healthy.leave()

    def kill_under_a_job(self):
        job = connect(self._scene)
        self.kill()
        self._lost(TRAIN, job)

    def kill_server(self):
        job = connect(self._scene)
        os.kill(job.server, signal.SIGKILL)
        self._lost(TRAIN, job)
        self._kept()

    def change_replicas_under_a_slow_server(self):
        self.kill()  # and with it any server
        slow = self._gate.path.with_name("servers-slow")  # the server is found beside the gate
        slow.touch()
        self._node.ask(f"start_server -uid {os.getuid()}", resource=TRAIN)
        self._replicas = self._random.choice([n for n in (2, 4, 8, 16) if n != self._replicas])
        self._node.configure(config(self._replicas))
        self._scene.train(lambda daemon: "once it has started" in daemon.reason)
        slow.unlink()
        self._scene.train(lambda daemon: not daemon.limits_pending)
        job = self._node.connect(TRAIN)
        assert job.threads == 100 // self._replicas
        job.leave()

    def _lost(self, resource, *jobs):
        def named(daemon):
            return daemon.last_loss and {client.pid for client in daemon.last_loss.clients}

        self._node.wait_daemon(
            lambda daemon: (named(daemon) or set()) >= {j.pid for j in jobs}, resource
        )
        for job in jobs:
            assert alive(job.pid)
            job.leave()


def watches_its_config(process):
    descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
    return any("inotify" in os.path.realpath(descriptor) for descriptor in descriptors)


def at_rest(process):
    """Its descriptors and children between probes."""
    samples = []
    for _ in range(100):
        samples.append((process.num_fds(), len(process.children())))
        time.sleep(0.003)
    return tuple(map(min, zip(*samples, strict=True)))


@on_real
def test_one_supervisor_keeps_its_promises_and_leaks_nothing(scene):
    chaos = Chaos(scene)
    process = psutil.Process(scene.mpsd.pid)
    eventually(lambda: watches_its_config(process))  # it opens that descriptor just after ready
    held, memory, faults = at_rest(process), [process.memory_info().rss], Counter()
    for name in chaos.run(FAULTS, spare=["kill_mpsd"]):
        faults[name] += 1
        memory.append(process.memory_info().rss)
    tenths = " ".join(f"{rss / MIB:.2f}" for rss in memory[:: max(FAULTS // 10, 1)])
    print(f"\n{faults.total()} faults: {dict(faults)}")
    print(f"descriptors and children: {held} before, {at_rest(process)} after")
    print(f"resident MiB by tenths of the run: {tenths}; at most {max(memory) / MIB:.2f}")
    assert at_rest(process) == held
    assert max(memory) - memory[0] <= 2 * MIB


@on_real
def test_the_promises_hold_when_mpsd_is_among_the_victims(scene):
    faults = Counter(Chaos(scene).run(FAULTS // 5))
    print(f"\n{faults.total()} faults, {faults['kill_mpsd']} of them kills of mpsd")


@on(STAND_IN)
def test_the_promises_hold_for_servers_and_jobs(scene, node, libcuda):
    node.add_library(libcuda)
    faults = Counter(ChaosWithJobs(scene).run(FAULTS // 10))
    print(f"\n{faults.total()} faults: {dict(faults)}")


class ChaosPerGpu:
    """Faults of one daemon among several of the same resource, which no other may notice."""

    def __init__(self, node):
        self._node, self._random = node, random.Random(SEED)
        self._replicas, self._gpus = 4, 4
        node.nvml.set_gpus("4xv100.16gb")
        self._configure()
        self._mpsd = node.start(*FLAGS, "--standalone")
        self._daemons = self._converge()

    def kill(self):
        os.kill(self._victim().pid, signal.SIGKILL)

    def freeze(self):
        os.kill(self._victim().pid, signal.SIGSTOP)

    def delete_socket(self):
        (self._node.pipe_dir(self._victim().name) / "control").unlink()

    def change_replicas(self):
        self._replicas = self._random.choice([2, 4, 8])
        self._configure()

    def add_or_drop_a_gpu(self):
        self._gpus = 7 - self._gpus
        self._configure()

    def kill_mpsd(self):
        self._mpsd.stop(signal.SIGKILL)
        self._mpsd = self._node.start(*FLAGS, "--standalone")

    def run(self, number):
        weights = {"kill": 6, "freeze": 1, "delete_socket": 3, "change_replicas": 6}
        weights |= {"kill_mpsd": 2, "add_or_drop_a_gpu": 2}
        for name in self._random.choices(list(weights), list(weights.values()), k=number):
            self._hit = None
            getattr(self, name)()
            before, self._daemons = self._daemons, self._converge(self._hit)
            spared = before.keys() & self._daemons.keys() - {self._hit and self._hit.name}
            assert all(before[each].pid == self._daemons[each].pid for each in spared), name
            yield name

    def _victim(self):
        self._hit = self._random.choice(list(self._daemons.values()))
        time.sleep(max(STABLE_S - (time.time() - self._hit.since), 0))  # or it would back off
        return self._hit

    def _configure(self):
        entry = f"{{name: gpu, replicas: {self._replicas}, devices: {self._gpus}, priority: low}}"
        self._node.configure(f"sharing: {{mps: {{daemonPerGpu: true, resources: [{entry}]}}}}")

    def _converge(self, hit=None):
        def settled(status):
            shapes = [daemon.limits and daemon.limits.replicas for daemon in status.daemons]
            replaced = not hit or hit.pid not in [daemon.pid for daemon in status.daemons]
            ours = status.ready and status.pid == self._mpsd.pid
            return ours and replaced and shapes == [self._replicas] * self._gpus

        daemons = self._node.wait_status(settled).daemons
        for daemon in daemons:
            told = self._node.ask(GET_THREADS, "get_default_client_priority", resource=daemon.name)
            assert told == [f"{100 // self._replicas}.0", "1"]
        return {daemon.name: daemon for daemon in daemons}


@on_real
def test_with_a_daemon_per_gpu_a_fault_touches_one_alone(node):
    faults = Counter(ChaosPerGpu(node).run(FAULTS // 5))
    print(f"\n{faults.total()} faults: {dict(faults)}")
