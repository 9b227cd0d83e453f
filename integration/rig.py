"""A GPU node in a temporary directory: real processes, on a simulated NVML.

def test_a_job_gets_its_limits(node):
    node.configure(sharing(replicas=4))
    node.start()
    node.wait_ready()
    assert node.connect().threads == 25.0

The control binary is the stand-in unless the test is decorated with `on("535")`, `on_real` or
`on_every` from integration.doubles.control. Only the stand-in can have servers and clients.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from integration.doubles.control import GET_THREADS, STAND_IN, Control, Gate
from integration.doubles.notify import NotifySocket
from integration.doubles.nvml import FakeNvml
from integration.waiting import DEADLINE_S, alive, eventually
from mpsd.host import files, procfs
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.status import State

CHECKOUT = Path(__file__).resolve().parent.parent
DOUBLES = CHECKOUT / "integration/doubles"
MPSD = (sys.executable, "-m", "mpsd")
GPU = "nvidia.com/gpu"
# For `python -c`: mpsd, with the first argument for its default config.
AS_DEFAULT = """
import pathlib, runpy, sys
from mpsd.host import config_file
config_file.DEFAULT_CONFIG_FILE = pathlib.Path(sys.argv.pop(1))
runpy.run_module("mpsd", run_name="__main__")
"""
_NOT_INHERITED = ("MPSD_", "CUDA_", "WATCHDOG_", "CONFIG_FILE", "MIG_STRATEGY", "JOURNAL_STREAM")
_STAND_IN_AS = "import os, mpsd.sim.mps.front_end as f; os.setuid({uid}); exit(f.main([]))"
_AS_USER = """
import os, sys, warnings, pynvml, mpsd.cli.main
mpsd.cli.main.command_parser("exec")  # its imports, while the checkout and Python can be read
os.setuid(int(sys.argv[1]))
sys.exit(mpsd.cli.main.main(sys.argv[2:]))
"""


def mpsd_as(uid):
    """In place of MPSD, for `mpsd exec` as another user."""
    return (sys.executable, "-c", _AS_USER, str(uid))


def sharing(replicas=4):
    """A config that shares every GPU as GPU."""
    entry = f"{{name: {GPU}, replicas: {replicas}}}"
    return f"version: v1\nsharing:\n  mps:\n    resources:\n      - {entry}\n"


def standalone(**resources):
    """A config for --standalone: `standalone(train=(2, [0, 1]))` is nvidia.com/train."""
    return "version: v1\nsharing:\n  mps:\n    resources:\n" + "".join(
        f"      - {{name: {GPU}, rename: {name}, replicas: {replicas}, devices: {devices}}}\n"
        for name, (replicas, devices) in resources.items()
    )


class Program(subprocess.Popen):
    """A process whose stdout and stderr go to a file."""

    def __init__(self, argv, log_file, **options):
        self.log_file = log_file
        options.setdefault("stdin", subprocess.DEVNULL)
        with open(log_file, "ab") as output:
            super().__init__(list(map(str, argv)), stdout=output, stderr=output, **options)

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def wait_log(self, text):
        eventually(lambda: text in self.log, f"{text!r} in {self.log_file.name}")

    def finish(self):
        """Its exit code, once it has ended by itself."""
        if self.stdin:
            self.stdin.close()
        return self.wait(DEADLINE_S)

    def stop(self, signum=signal.SIGTERM):
        self.send_signal(signum)
        return self.finish()


class Client:
    """A job connected to the stand-in: `pid`, `server`, `threads` and `memory_mib` by ordinal."""

    def __init__(self, program):
        self.program, self.pid = program, program.pid
        code, *words = (
            eventually(lambda: program.log, "the daemon's welcome").split("\n")[0].split()
        )
        assert code == "0", program.log
        self.server, self.threads = int(words[0]), float(words[1])
        self.memory_mib = dict(map(int, word.split("=")) for word in words[2:])

    @property
    def undisturbed(self):
        return self.program.poll() is None and len(self.program.log.splitlines()) == 1

    @property
    def terminated(self):
        """Whether it was ended in good order, by terminate_client."""
        return "terminated" in self.program.log

    def use_bad_pointer(self):
        self.program.stdin.write(b"fault\n")
        self.program.stdin.flush()
        self.program.wait_log("\n700")

    def leave(self):
        self.program.finish()


class Node:
    def __init__(self, control_kind):
        self.base = Path(tempfile.mkdtemp(prefix="mpsd-", dir="/tmp"))  # socket paths are short
        self.base.chmod(0o755)
        try:
            self.control = Control(control_kind, self.base / "bin")
        except BaseException:
            shutil.rmtree(self.base)
            raise
        self.root = self.base / "root"
        self.layout = Layout(self.root)
        self.config_file = self.base / "config.yaml"
        self.trap_file = self.base / "trap"
        self.notify = NotifySocket(self.base / "notify")
        self.nvml = FakeNvml.create(self.base / "nvml", "2xv100.16gb")  # `set_gpus` changes them
        self.programs = []
        self.failed = False  # the test has
        self._supervisors = []
        self._servers = set()
        # What every command gets. Flags beat it, and a test may change it.
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # it would triple the cost of each start
        self.env |= {
            **self.nvml.env,
            "PYTHONPATH": str(CHECKOUT),
            "NOTIFY_SOCKET": str(self.notify.path),
            "MPSD_ROOT": str(self.root),
            "MPSD_CONFIG_FILE": str(self.config_file),
            "MPSD_CONTROL_BINARY": str(self.control.path),
            "MPSD_PROBE_INTERVAL": "0.25",
            "MPSD_PROBE_TIMEOUT": "10",  # a busy machine must not pass for a hung daemon
            "MPSD_STOP_TIMEOUT": "5",
        }
        self.configure(sharing())

    # Setting up

    def configure(self, text):
        """Replace the config in one step."""
        files.write_atomically(self.config_file, text.encode())

    def gate(self):
        """Put a `Gate` in front of the control binary. Call it before `start`."""
        gate = Gate(self.control, self.base / "gate")
        self.env["MPSD_CONTROL_BINARY"] = str(gate.path)
        return gate

    def add_library(self, directory):
        """Let mpsd and its daemons find a library, such as the `libcuda` fixture's."""
        self.env["LD_LIBRARY_PATH"] += f":{directory}"

    # Running things

    def spawn(self, *argv, env=None, name="program", **options):
        """Start any program. It is ended with the test."""
        log_file = self.base / f"{len(self.programs)}-{name}.log"
        program = Program(argv, log_file, env=self.env | (env or {}), cwd=self.base, **options)
        self.programs.append(program)
        return program

    def start(self, *flags, command=(*MPSD, "run"), **options):
        """Start `mpsd run`, without waiting for it."""
        self._supervisors.append(self.spawn(*command, *flags, name="mpsd", **options))
        return self._supervisors[-1]

    def start_stepped(self, *flags):
        """`start`, of an mpsd that heeds `trap`."""
        script = (sys.executable, DOUBLES / "stepped.py", self.trap_file)
        return self.start(*flags, command=(*script, "run"))

    def trap(self, signum, step):
        """Signal mpsd just before its `step`th step from now, or before it makes a named file."""
        files.write_atomically(self.trap_file, f"{signum.name} {step}".encode())

    def mpsd(self, *arguments, env=None, **options):
        """Run any mpsd command to its end."""
        return subprocess.run(
            [*MPSD, *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.base,
            capture_output=True,
            text=True,
            timeout=2 * DEADLINE_S,
            check=False,
            **options,
        )

    def start_daemon(self, resource=GPU, env=None):
        """Start a control daemon by hand, as NVIDIA's program or an administrator would."""
        pipe_dir = self.pipe_dir(resource)
        files.make_dirs(pipe_dir)
        env = self.control.environment(pipe_dir) | (env or {})
        daemon = self.spawn(self.control.path, "-f", env=env, name="daemon", start_new_session=True)
        self.ask(resource=resource)
        return daemon

    def connect(self, resource=GPU, uid=None):
        """Start a job, and wait until it has a server. NVML shows both for as long as they live."""
        argv = [sys.executable, "-IS", DOUBLES / "client.py", self.pipe_dir(resource)]
        argv += [] if uid is None else [uid]
        client = Client(self.spawn(*argv, name="client", stdin=subprocess.PIPE))
        visible = procfs.environment(self.daemon_pid(resource)).get("CUDA_VISIBLE_DEVICES", "")
        for gpu, uuid in enumerate(self.nvml.uuids):
            if uuid in visible:
                if client.server not in self._servers:
                    self.nvml.add_process(gpu, client.server)
                self.nvml.add_mps_client(gpu, client.pid)
        self._servers.add(client.server)
        return client

    def hold_front_end(self, resource=GPU):
        """Take the daemon's one slot, as a forgotten interactive session does, until `finish`."""
        env = self.control.environment(self.pipe_dir(resource))

        def attempt():
            holder = self.spawn(self.control.path, env=env, stdin=subprocess.PIPE, bufsize=0)
            with suppress(BrokenPipeError):
                holder.stdin.write(f"hold_{holder.pid}\n".encode())
            eventually(lambda: holder.poll() is not None or heard(holder))
            return holder.poll() is None and holder

        def heard(holder):
            return f"hold_{holder.pid}" in self.daemon_log(resource)

        return eventually(attempt, "the daemon's slot")

    def ask_as(self, uid, command, resource=GPU):
        """What the daemon tells another user, who need not be able to reach the binary's path."""
        binary = shutil.copy(self.control.path, self.base / "their-control")
        if self.control.kind == STAND_IN:
            argv, user = [sys.executable, "-c", _STAND_IN_AS.format(uid=uid)], None
        else:
            argv, user = [binary], uid
        env = self.control.environment(self.pipe_dir(resource))

        def attempt():
            program = self.spawn(*argv, env=env, user=user, stdin=subprocess.PIPE)
            program.communicate(f"{command}\n".encode(), DEADLINE_S)
            return program.returncode == 0 and program.log

        return eventually(attempt, f"an answer for user {uid}")

    # Looking

    def pipe_dir(self, resource=GPU):
        return self.layout.of(resource).pipe_dir

    def status(self):
        return read_status(self.layout)

    def daemon(self, resource=GPU):
        """The resource's DaemonStatus, or None."""
        return next((d for d in self.status().daemons if d.resource == resource), None)

    def daemon_pid(self, resource=GPU):
        """Who holds the daemon's lock, whatever mpsd says."""
        return files.lock_holder_at(self.layout.of(resource).control_lock)

    def daemon_log(self, resource=GPU):
        """What its daemons have logged, whether mpsd or `start_daemon` started them."""
        logs = [self.layout.of(resource).control_log, *self.base.glob("*-daemon.log")]
        return "".join(log.read_text() for log in logs if log.exists())

    def ask(self, *commands, resource=GPU):
        """The daemon's own replies, as lines."""
        return self.control.ask(self.pipe_dir(resource), *commands)

    def limits(self, resource=GPU, gpus=2):
        """As the daemon itself has them: ["25.0", "4G", "4G"]."""
        memory = (f"get_default_device_pinned_mem_limit {ordinal}" for ordinal in range(gpus))
        return self.ask(GET_THREADS, *memory, resource=resource)

    def wait_status(self, check, what=""):
        """The first status that passes `check`."""

        def passing():
            status = self.status()
            assert check(status), f"waited for {what or check}; the last was {status}"
            return status

        return eventually(passing)

    def wait_ready(self):
        return self.wait_status(lambda status: status.ready, "ready")

    def wait_daemon(self, check=State.READY, resource=GPU):
        """The resource's DaemonStatus, once it is in this state or passes this function."""

        def passing():
            daemon = self.daemon(resource)
            assert daemon, f"no {resource} in {self.status()}"
            assert check(daemon) if callable(check) else daemon.state is check, daemon
            return daemon

        return eventually(passing)

    def processes(self):
        """Every live process that was started for this node, however indirectly."""
        mark = f"{self.base}/"
        return [
            pid
            for pid in procfs.pids()
            if pid != os.getpid()
            and any(mark in value for value in procfs.environment(pid).values())
            and alive(pid)
        ]

    # Ending

    def close(self):
        """End what the test started. Fails if that leaves a process, or if mpsd had a bug."""
        try:
            for program in self.programs:
                if program not in self._supervisors:
                    program.stop(signal.SIGKILL)
            for supervisor in self._supervisors:
                supervisor.send_signal(signal.SIGCONT)
                supervisor.stop(signal.SIGINT)
            eventually(self._none_left, within_s=10)
            for supervisor in self._supervisors:
                assert "Traceback (most recent call last)" not in supervisor.log, supervisor.log
        finally:
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.notify.close()
            shutil.rmtree(self.base)

    def logs(self):
        return "".join(f"--- {p.log_file.name}\n{p.log[-8000:]}" for p in self.programs)

    def _none_left(self):
        left = {pid: procfs.command_line(pid) for pid in self.processes()}
        assert not left, f"the test left processes behind: {left}\n{self.logs()}"
        return True
