"""mpsd as `mps-control-daemon`: started as NVIDIA's pods start it, beside NVIDIA's programs."""

import json
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import pytest

from integration.doubles import container
from integration.doubles.control import on, on_real
from integration.doubles.plugin import stock_program
from integration.rig import sharing
from integration.waiting import DEADLINE_S, alive, eventually, wait_gone
from mpsd import __version__
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs

FOUR, TWO = ["25.0", "4G", "4G"], ["50.0", "8G", "8G"]
CONSOLE_SCRIPT = f"""\
#!{sys.executable}
from mpsd.cli.control_daemon import main
raise SystemExit(main())
"""


@pytest.fixture
def program(node):
    """The entry point, at a path that no other process has, with NVIDIA's variable alone."""
    path = node.base / "mps-control-daemon"
    path.write_text(CONSOLE_SCRIPT)
    path.chmod(0o755)
    node.env["CONFIG_FILE"] = node.env.pop("MPSD_CONFIG_FILE")
    return path


@pytest.fixture
def in_pod(node):
    """Start a program that finds the node's root at /mps, and is told of no other."""
    node.root.mkdir()
    env = {name: value for name, value in node.env.items() if name != "MPSD_ROOT"}
    env["PATH"] = f"{node.nvml.bin_dir}:{node.control.environment(node.root)['PATH']}"
    env["CONFIG_FILE"] = str(node.config_file)

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # NVIDIA's has a `tail` beside it
        process.wait()
        if pid := node.daemon_pid():
            os.kill(pid, signal.SIGKILL)

    def start(*argv):
        process = container.start(argv, {"/mps": node.root}, node.base, env=env, process_group=0)
        started.callback(end, process)
        return process

    with ExitStack() as started:
        yield start


def wait_limits(node, limits):
    eventually(lambda: node.limits() == limits, f"the limits {limits}")


def test_it_is_named_by_its_path_even_when_started_by_name(node, program):
    env = {"PATH": f"{node.base}:{node.env['PATH']}"}
    process = node.start("--mig-strategy", "none", command=[program.name], env=env)
    node.wait_ready()
    words = [word for word in procfs.command_line(process.pid) if word]
    assert words == [str(program), "--mig-strategy", "none"]


def test_a_sighup_as_soon_as_it_can_be_found_is_survived(node, program):
    process = node.start(command=[program])
    eventually(lambda: procfs.command_line(process.pid)[:1] == [str(program)], "its name")
    process.send_signal(signal.SIGHUP)
    node.wait_ready()


def test_gos_spelling_of_a_flag_beats_the_variable(node, program):
    (node.base / "other.yaml").write_text(sharing(2))
    node.start("-config-file", node.base / "other.yaml", "-mig-strategy=none", command=[program])
    node.wait_ready()
    assert node.limits() == TWO


def test_the_root_is_mps_whatever_the_config_tells_the_plugin(node, program, in_pod):
    node.configure(sharing() + f"flags: {{mpsRoot: {node.base}/host-path}}\n")
    in_pod(program)
    node.wait_ready()
    assert procfs.environment(node.daemon_pid())["CUDA_MPS_PIPE_DIRECTORY"].startswith("/mps/")
    assert not (node.base / "host-path").exists()


@pytest.mark.root
def test_mount_shm_mounts_under_mps(node, program, in_pod):
    script = f"{program} mount-shm && grep -q ' /mps/shm tmpfs ' /proc/self/mounts"
    assert in_pod("sh", "-c", script).wait(DEADLINE_S) == 0


def test_it_stays_up_on_config_managers_empty_config(node, program):
    node.config_file.unlink()
    node.config_file.symlink_to(os.devnull)
    process = node.start(command=[program])
    assert node.wait_ready().daemons == ()
    node.configure(sharing())
    process.send_signal(signal.SIGHUP)
    node.wait_daemon()
    assert node.limits() == FOUR


def test_an_edit_waits_for_sighup(node, program):
    process = node.start(command=[program])
    node.wait_ready()
    node.configure(sharing(2))
    # Long enough for a watcher to act: ten probes, each of which the daemon logs.
    log = node.layout.of(node.daemon().resource).control_log
    before = log.read_text().count("Accepting connection")
    eventually(lambda: log.read_text().count("Accepting connection") > before + 10, "ten probes")
    assert node.limits() == FOUR
    process.send_signal(signal.SIGHUP)
    wait_limits(node, TWO)


def test_watching_can_be_turned_on(node, program):
    node.start(command=[program], env={"MPSD_NO_WATCH": "false"})
    node.wait_ready()
    node.configure(sharing(2))
    wait_limits(node, TWO)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_the_signals_that_stop_nvidias_program_stop_it(node, program, signum):
    process = node.start(command=[program])
    node.wait_ready()
    assert process.stop(signum) == 0
    assert not node.daemon_pid() and not node.layout.ready.exists()
    assert node.nvml.compute_modes() == [ComputeMode.DEFAULT] * 2


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_they_also_stop_it_while_it_starts(node, program, signum):
    node.nvml.set_init_delay(1)
    process = node.start(command=[program])
    eventually(lambda: len(node.processes()) > 1, "the fork that asks the driver")
    assert process.stop(signum) == 0


def test_it_inherits_an_orphaned_server_and_reaps_it(node, program):
    process = node.start(command=[program])
    node.wait_ready()
    client = node.connect()
    os.kill(node.daemon_pid(), signal.SIGKILL)
    eventually(lambda: procfs.stat(client.server).parent == process.pid, "the orphan")
    client.leave()
    eventually(lambda: procfs.stat(client.server) is None, "no zombie")


@pytest.mark.parametrize(
    ("flag", "code", "text"),
    [("-v", 0, __version__), ("help", 0, "MPSD_ROOT=/mps"), ("--replicas", 2, "--replicas")],
)
def test_it_answers_without_starting(node, program, flag, code, text):
    process = node.spawn(program, flag)
    assert (process.finish(), text in process.log) == (code, True)
    assert not node.root.exists()


class NodeApi(BaseHTTPRequestHandler):
    """As much of the API server as config-manager uses: one node, whose label a queue changes."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "watch=true" not in self.path:
            self.send({"kind": "NodeList", "apiVersion": "v1", "items": [self.node("four")]})
            return
        if "sendInitialEvents=true" in self.path:
            self.send({"type": "ADDED", "object": self.node("four")})
            end = self.node("four", annotations={"k8s.io/initial-events-end": "true"})
            self.send({"type": "BOOKMARK", "object": end})
        for label in iter(self.server.labels.get, None):
            self.send({"type": "MODIFIED", "object": self.node(label)})

    def node(self, label, **more):
        metadata = {"name": "node", "resourceVersion": "1", "labels": {"config": label}, **more}
        return {"kind": "Node", "apiVersion": "v1", "metadata": metadata}

    def send(self, message):
        self.wfile.write(json.dumps(message).encode() + b"\n")


@pytest.fixture
def api(node):
    with ThreadingHTTPServer(("127.0.0.1", 0), NodeApi) as server:
        server.labels = Queue()
        threading.Thread(target=server.serve_forever).start()
        server.kubeconfig = node.base / "kubeconfig"
        server.kubeconfig.write_text(
            "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n"
            f"clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{server.server_port}'}}}}]"
        )
        yield server
        server.labels.put(None)
        server.shutdown()


@pytest.mark.stock
@on("550")
def test_config_manager_finds_it_and_a_label_changes_the_limits_in_place(node, program, api):
    configs = node.base / "available-configs"
    configs.mkdir()
    for name, text in {"four": sharing(4), "two": sharing(2), "off": "version: v1\n"}.items():
        (configs / name).write_text(text)
    node.config_file.unlink()
    node.config_file.symlink_to(configs / "four")
    node.start(command=[program])
    node.wait_ready()
    daemon = node.daemon_pid()
    manager = node.spawn(
        stock_program("config-manager"),
        *(f"--kubeconfig={api.kubeconfig}", "--node-name=node", "--node-label=config"),
        *(f"--config-file-srcdir={configs}", f"--config-file-dst={node.config_file}"),
        *("--default-config=four", "--send-signal", f"--process-to-signal={program}"),
    )
    manager.wait_log("Already configured")

    api.labels.put("two")
    wait_limits(node, TWO)
    assert node.daemon_pid() == daemon
    api.labels.put("off")
    wait_gone(daemon)
    api.labels.put("four")
    wait_limits(node, FOUR)
    assert manager.poll() is None


@pytest.mark.stock
@on_real
def test_it_takes_over_from_nvidias_daemon_and_hands_back(node, program, in_pod):
    theirs = in_pod(stock_program("mps-control-daemon"))
    eventually(node.layout.ready.exists, "NVIDIA's .ready")
    daemon = node.daemon_pid()
    theirs.kill()
    theirs.wait()

    ours = in_pod(program)
    assert (node.wait_daemon().pid, node.daemon_pid()) == (daemon, daemon)
    assert node.limits() == FOUR

    assert node.mpsd("stop").returncode == 0
    assert ours.wait(DEADLINE_S) == 0
    assert not alive(daemon) and not node.layout.ready.exists()
    assert node.nvml.compute_modes() == [ComputeMode.DEFAULT] * 2

    theirs = in_pod(stock_program("mps-control-daemon"))
    eventually(node.layout.ready.exists, "NVIDIA's .ready, before its retry", within_s=25)
    assert node.limits() == FOUR
    theirs.terminate()
    assert theirs.wait(DEADLINE_S) == 0
