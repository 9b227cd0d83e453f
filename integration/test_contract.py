"""What mpsd relies on in NVIDIA's control binary. The stand-in must pass the same tests."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys

import pytest

from integration.doubles.control import GET_THREADS, STAND_IN, fetched, on_every
from integration.rig import GPU
from integration.waiting import alive, eventually, wait_gone
from mpsd.host import procfs
from mpsd.root.layout import MAX_PIPE_DIR_BYTES

pytestmark = on_every

NO_DAEMON = (1, "", "Cannot find MPS control daemon process\n")
PID_FILE = "nvidia-cuda-mps-control.pid"
NOBODY = 65534


def call(node, *commands, **options):
    done = node.control.call(node.pipe_dir(), *commands, **options)
    return done.returncode, done.stdout, done.stderr


def heard(node, *commands, **options):
    """`call`, repeated until it gets the front end, which the last caller frees a moment late."""
    line = f"Cmd:{commands[0]}"
    before = node.daemon_log().count(line)

    def attempt():
        result = call(node, *commands, **options)
        return node.daemon_log().count(line) > before and result

    return eventually(attempt)


def cu_init(node, libcuda):
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    library = libcuda if node.control.kind == STAND_IN else fetched("libcuda")
    env = {"CUDA_MPS_PIPE_DIRECTORY": str(node.pipe_dir()), "LD_LIBRARY_PATH": str(library)}
    program = node.spawn(sys.executable, "-c", code, env=env)
    program.finish()
    return int(program.log)


def test_its_files_and_their_modes(node):
    umask = os.umask(0o022)
    daemon = node.start_daemon()
    os.umask(umask)
    expected = {
        "control": "srw-rw-rw-",
        "control_privileged": "srwxr-xr-x",
        "control_lock": "-rw-rw-rw-",
        "log": "prwxrwxrwx",
    }
    if node.control.kind != "535":
        expected[PID_FILE] = "-rw-rw-rw-"
    assert {f.name: stat.filemode(f.stat().st_mode) for f in node.pipe_dir().iterdir()} == expected
    assert node.daemon_pid() == daemon.pid
    assert procfs.runs_program(daemon.pid, "nvidia-cuda-mps-control")


@pytest.mark.parametrize("command", ["quit", "quit -t 1"])
def test_quit_frees_the_lock_and_leaves_the_sockets(node, command):
    daemon = node.start_daemon()
    assert heard(node, command)[1] == ""
    assert daemon.finish() == 0
    assert node.daemon_pid() is None
    assert sorted(os.listdir(node.pipe_dir())) == ["control", "control_lock", "control_privileged"]
    assert call(node, GET_THREADS) == NO_DAEMON


def test_a_signal_leaves_stale_files_that_do_not_stop_the_next_daemon(node):
    daemon = node.start_daemon()
    before = sorted(os.listdir(node.pipe_dir()))
    assert daemon.stop(signal.SIGTERM) == -signal.SIGTERM
    assert sorted(os.listdir(node.pipe_dir())) == before
    assert call(node, GET_THREADS) == NO_DAEMON
    assert node.start_daemon().pid == node.daemon_pid()


def test_a_second_daemon_is_refused_on_stdout(node):
    first = node.start_daemon()
    assert call(node, flags=["-f"]) == (1, "An instance of this daemon is already running\n", "")
    assert node.daemon_pid() == first.pid


def test_in_the_background_it_has_its_own_session_and_log(node):
    node.pipe_dir().parent.mkdir(parents=True)
    assert call(node, flags=["-d"])[0] == 0
    pid = node.daemon_pid()
    assert os.getsid(pid) != os.getsid(0)
    assert node.ask(GET_THREADS) == ["100.0"]
    heard(node, "quit")
    wait_gone(pid)
    assert "Cmd:quit" in node.layout.of(GPU).control_log.read_text()


@pytest.mark.parametrize("flags", [["-f", "-multiuser-server"], ["-v"]])
def test_an_unknown_flag_makes_it_a_front_end(node, flags):
    node.pipe_dir().mkdir(parents=True)
    assert call(node, flags=flags) == NO_DAEMON


def test_a_missing_parent_directory_is_named(node):
    code, stdout, _ = call(node, flags=["-f"])
    assert code == 1
    assert stdout.endswith(f"Cannot access CUDA_MPS_PIPE_DIRECTORY={node.pipe_dir()}\n")


def test_one_byte_past_the_longest_pipe_directory_it_exits_without_a_word(node):
    longest = "x" * (MAX_PIPE_DIR_BYTES - len(f"{node.root}//pipe"))
    assert alive(node.start_daemon(longest).pid)
    node.pipe_dir(longest + "x").mkdir(parents=True)
    done = node.control.call(node.pipe_dir(longest + "x"), flags=["-f"])
    assert (done.returncode, done.stderr) == (1, "")
    assert not [line for line in done.stdout.splitlines() if not line.startswith("[")]


def test_thread_percentages(node):
    node.start_daemon(env={"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "20"})
    assert node.ask(GET_THREADS) == ["20.0"]
    echoes = {"0.01": "0.0", "100": "100.0", "33.33": "33.3", "12.5": "12.5"}
    echoes |= dict.fromkeys(["0", "101", "-5", "nan", "text"], "12.5")
    sets = [f"set_default_active_thread_percentage {value}" for value in echoes]
    assert node.ask(*sets) == list(echoes.values())


def test_memory_limits_read_back_rounded_down_to_the_gibibyte(node):
    node.start_daemon()
    expected = {"512M": ["512M"], "1023M": ["1023M"], "1024M": ["1G"], "2047M": ["1G"], "0M": []}
    expected |= {"81559M": ["79G"], "5G": ["5G"], "abc": [], "512K": ["512M"], "1.5G": ["1M"]}
    expected |= {"-1M": ["17179869183G"]}
    get = "get_default_device_pinned_mem_limit 3"
    read = {v: node.ask(f"set_default_device_pinned_mem_limit 3 {v}", get) for v in expected}
    assert read == expected


def test_devices_are_32_ordinals_and_a_uuid_clears_the_first(node):
    node.start_daemon()
    node.ask(*(f"set_default_device_pinned_mem_limit {n} 2G" for n in (0, 31, 32)))
    gets = [f"get_default_device_pinned_mem_limit {n}" for n in (0, 31, 32)]
    assert node.ask(*gets) == ["2G", "2G"]
    assert node.ask("set_default_device_pinned_mem_limit GPU-abc 3G", gets[0]) == []


def test_priorities(node):
    node.start_daemon()
    get, invalid = "get_default_client_priority", "Invalid priority value - must be 0 or 1!"
    replies = {"1": ["1"], "2": [invalid, "1"], "low": ["0"]}
    assert node.ask(get) == ["0"]
    assert {v: node.ask(f"set_default_client_priority {v}", get) for v in replies} == replies


def test_errors_are_replies_with_exit_0(node):
    node.start_daemon()
    replies = {
        "nonsense 1": 'Unknown command "nonsense"\n',
        "get_server_list": "",
        "ps": "Server not found\n",
        "get_client_list 7": "Server 7 not found\n",
        "shutdown_server 7": "Server 7 not found\n",
        "set_active_thread_percentage 7 50": "Server 7 not found\n",
        "set_device_pinned_mem_limit 7 0 1G": "Server 7 not found\n",
        "terminate_client 7 8": "Server 7 not found\nServer 7 not found!\n1\n",
        "get_server_status 7": 'Unknown command "get_server_status"\n'
        if node.control.kind == "535"
        else "Server 7 not found\n",
    }
    assert heard(node, *replies) == (0, "".join(replies.values()), "")


def test_the_log_lines_of_a_probe(node):
    daemon = node.start_daemon()
    daemon.wait_log("UI closed")
    head = rf"\[\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{{3}} Control +{daemon.pid}\] "
    assert [re.sub(head, "", line) for line in daemon.log.splitlines()] == [
        f"Starting control daemon using socket {node.pipe_dir()}/control",
        "To connect CUDA applications to this daemon, "
        f"set env CUDA_MPS_PIPE_DIRECTORY={node.pipe_dir()}",
        "Accepting connection...",
        "NEW UI",
        f"Cmd:{GET_THREADS}",
        "100.0",
        "UI closed",
    ]


def test_a_second_front_end_is_dropped(node):
    daemon = node.start_daemon()
    daemon.wait_log("UI closed")
    first = node.hold_front_end()
    assert call(node, "set_default_active_thread_percentage 10")[1] == ""
    first.finish()
    assert node.ask(GET_THREADS) == ["100.0"]


def test_a_silent_connection_hangs_it_until_it_closes(node):
    daemon = node.start_daemon()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
        silent.connect(str(node.pipe_dir() / "control"))
        eventually(lambda: daemon.log.count("Accepting connection") == 2)
        with pytest.raises(subprocess.TimeoutExpired):
            call(node, GET_THREADS, timeout=0.5)
    assert node.ask(GET_THREADS) == ["100.0"]


def test_a_front_end_that_gave_up_on_a_stopped_daemon_changes_nothing(node):
    daemon = node.start_daemon()
    daemon.send_signal(signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        call(node, "set_default_active_thread_percentage 10", timeout=0.5)
    daemon.send_signal(signal.SIGCONT)
    assert node.ask(GET_THREADS) == ["100.0"]


@pytest.mark.parametrize("name", ["control", "control_lock"])
def test_its_owner_still_gets_answers_without_a_file_that_clients_need(node, name):
    node.start_daemon()
    (node.pipe_dir() / name).unlink()
    assert heard(node, GET_THREADS) == (0, "100.0\n", "")


def test_it_follows_a_link_at_its_lock(node):
    node.pipe_dir().mkdir(parents=True)
    (node.pipe_dir() / "control_lock").symlink_to(node.base / "target")
    node.start_daemon()
    assert (node.base / "target").exists()


@pytest.mark.root
def test_another_user_cannot_quit_it_but_535_takes_their_limits(node):
    daemon = node.start_daemon()
    refusal = node.ask_as(NOBODY, "quit")
    assert refusal == "Not enough privilege to execute quit command\n"
    reply = node.ask_as(NOBODY, "set_default_active_thread_percentage 10")
    if node.control.kind == "535":
        assert node.ask(GET_THREADS) == ["10.0"]
    else:
        assert reply.startswith(f"Insufficient privileges for UID {NOBODY}.")
        assert node.ask(GET_THREADS) == ["100.0"]
    assert daemon.poll() is None


def test_a_failed_server_shows_only_in_the_log_and_the_exit_status(node):
    if node.control.kind == STAND_IN:
        node.control.switch("servers-fail")
    daemon = node.start_daemon(env={"LD_LIBRARY_PATH": ""})
    assert node.ask(f"start_server -uid {os.getuid()}") == []
    eventually(lambda: re.search(r"Server \d+ exited with status 1", daemon.log))
    assert re.search(rf"Starting new server \d+ for user {os.getuid()}", daemon.log)
    heard(node, "quit")
    assert daemon.finish() == 1


def start_stuck_server(node):
    """A daemon, and the pid of its server that never gets ready."""
    server = node.base / "stuck/nvidia-cuda-mps-server"
    server.parent.mkdir()
    server.write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    server.chmod(0o755)
    daemon = node.start_daemon(env={"PATH": str(server.parent)})
    node.ask(f"start_server -uid {os.getuid()}")
    (pid,) = eventually(lambda: node.ask("get_server_list"))
    eventually(lambda: "600" in procfs.command_line(int(pid)))
    return daemon, int(pid)


def test_a_server_shares_its_daemons_session_and_outlives_it(node):
    daemon, server = start_stuck_server(node)
    assert os.getsid(server) == daemon.pid
    assert procfs.environment(server)["CUDA_MPS_PIPE_DIRECTORY"] == str(node.pipe_dir())
    assert node.ask(f"get_client_list {server}", f"get_active_thread_percentage {server}") == []
    daemon.stop(signal.SIGKILL)
    node.start_daemon()
    assert node.ask("get_server_list") == []
    assert alive(server)
    os.kill(server, signal.SIGKILL)


def test_quit_waits_for_a_server_and_a_timeout_kills_it(node):
    daemon, server = start_stuck_server(node)
    with pytest.raises(subprocess.TimeoutExpired):
        heard(node, "quit", timeout=1)
    assert alive(server)
    heard(node, "quit -t 1")
    daemon.finish()
    wait_gone(server)


def test_a_client_goes_on_without_mps_when_there_is_no_daemon(node, libcuda):
    assert cu_init(node, libcuda) in (0, 100)  # 0 where there is a GPU


def test_a_client_fails_when_servers_do_while_the_daemon_answers(node, libcuda):
    if node.control.kind == STAND_IN:
        node.control.switch("servers-fail")
    daemon = node.start_daemon(env={"CUDA_VISIBLE_DEVICES": "GPU-absent"})
    assert cu_init(node, libcuda) == 805
    assert re.search(r"NEW CLIENT \d+ from user \d+: Server is not ready", daemon.log)
    assert node.ask(GET_THREADS) == ["100.0"]
