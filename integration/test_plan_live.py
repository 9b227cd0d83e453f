"""`mpsd plan --live`, held to what the supervisor then does."""

import fcntl
import json
import os
import signal
import socket
import sys

import pytest

from integration.rig import AS_DEFAULT, GPU, sharing, standalone
from integration.shares_rig import SMALL, daemon_on, per_gpu, start, tiers
from integration.waiting import alive, eventually
from mpsd.host import config_file
from mpsd.root.holds import Hold, write_hold
from mpsd.status import State


def live(node, config, *flags):
    done = node.mpsd("plan", "--live", "--config-file", "-", *flags, input=config)
    assert done.returncode == 0, done.stderr
    return done.stdout


def changes(node, config):
    return {each["name"]: each for each in json.loads(live(node, config, "--json"))["changes"]}


def apply(node, config):
    """What became of each daemon."""
    before = {daemon.key: daemon for daemon in node.status().daemons}
    node.configure(config)
    digest = config_file.digest(config.encode())
    status = node.wait_status(
        lambda now: now.ready and now.in_force(digest) and all(d.planned for d in now.daemons)
    )
    after = {daemon.key: daemon for daemon in status.daemons}

    def action(old, new):
        if not (old and new):
            return "drain" if old else "start"
        return "replace" if old.pid != new.pid else "keep" if old.limits == new.limits else "change"

    return {name: action(before.get(name), after.get(name)) for name in before | after}


def test_the_supervisor_does_what_the_preview_says(node):
    node.nvml.set_gpus("3xv100.16gb")
    start(node, standalone(a=(2, [2]), b=(2, [1])))
    seen = set()
    for config in (
        standalone(a=(4, 1), b=(2, [1])),  # a count keeps the GPU that it has
        standalone(a=(4, [0, 2]), c=(2, [1])),
        per_gpu(),
        tiers("[0]"),
        "",
    ):
        said = {name: change["action"] for name, change in changes(node, config).items()}
        assert said == apply(node, config)
        seen |= set(said.values())
    assert seen == {"keep", "change", "start", "drain", "replace"}
    node.wait_status(lambda status: status.pid is None)
    assert changes(node, sharing())[GPU]["action"] == "start"


def test_it_names_the_jobs_and_pods_that_a_drain_and_a_start_would_wait_for(node):
    start(node, standalone(a=(2, [0])))
    job, other = node.connect("nvidia.com/a"), node.spawn("sleep", "600")
    node.nvml.add_process(1, other.pid)
    (offer, _) = node.wait_status(lambda status: status.daemons[0].clients).offers
    hold = Hold(offer.resource, "0", offer.kind, offer.devices[0], namespace="ml", pod="idle")
    write_hold(node.layout, hold)
    text = live(node, sharing())
    assert f"The drain of nvidia.com/a would wait for pid {job.pid} (" in text
    assert f"of uid {os.geteuid()}\nThe drain of nvidia.com/a would wait for pod ml/idle" in text
    assert f"after the drain of nvidia.com/a, pid {other.pid} (sleep)" in text
    assert "threads 50% -> 25%" in (text := live(node, standalone(a=(4, [0]))))
    assert "no effect on 1 running client" in text
    node.configure(sharing())
    node.wait_daemon(State.DRAINING, "nvidia.com/a")
    assert "its drain is called off" in live(node, standalone(a=(2, [0])))
    assert job.undisturbed


def test_the_holders_of_a_daemon_that_is_down_delay_its_successor_and_not_its_drain(node):
    gate = node.gate()
    start(node, standalone(a=(2, [0])))
    (offer, _) = node.status().offers
    hold = Hold(offer.resource, "0", offer.kind, offer.devices[0], namespace="ml", pod="idle")
    write_hold(node.layout, hold)
    gate.path.rename(aside := node.base / "aside")
    os.kill(node.daemon_pid("nvidia.com/a"), signal.SIGKILL)
    node.wait_daemon(State.BACKING_OFF, "nvidia.com/a")
    said = changes(node, other := standalone(c=(2, [0])))
    assert not said["nvidia.com/a"]["holders"] and "pod ml/idle" in said["nvidia.com/c"]["after"]
    node.configure(other)
    node.wait_status(lambda now: "nvidia.com/a" not in [d.key for d in now.daemons])
    aside.rename(gate.path)
    status = node.wait_status(lambda now: [d.awaits_holds for d in now.daemons] == [True])
    assert "pod ml/idle" in status.daemons[0].reason


@pytest.mark.parametrize(
    ("name", "wanted"), [("b", {"a": (2, [0]), "b": (2, [1])}), ("a", {"a": (2, [0, 1])})]
)
def test_a_start_that_is_no_repair_waits_for_a_process_that_was_lost(node, name, wanted):
    start(node, standalone(a=(2, [0])))
    job = node.connect("nvidia.com/a")
    (daemon,) = node.wait_status(lambda status: status.daemons[0].clients).daemons
    os.kill(daemon.pid, signal.SIGKILL)
    node.wait_status(lambda status: status.ready and status.daemons[0].last_loss)
    node.nvml.add_process(1, job.pid)
    (blocker,) = changes(node, standalone(**wanted))[f"nvidia.com/{name}"]["after"]
    node.configure(standalone(**wanted))
    assert blocker in node.wait_daemon(State.WAITING, f"nvidia.com/{name}").reason


@pytest.mark.parametrize(
    ("apart", "gpu"),
    [
        pytest.param(("unshare", "--pid", "--fork", "--kill-child"), None, marks=pytest.mark.root),
        ((), None),
        ((), 0),
    ],
    ids=["in another PID namespace", "on every GPU", "on another daemon's GPU"],
)
def test_a_start_waits_for_a_stranger_on_its_pipe_directory(node, apart, gpu):
    start(node, standalone(a=(2, [0])))
    (pipe_dir := node.pipe_dir("nvidia.com/b")).mkdir(parents=True)
    visible = {} if gpu is None else {"CUDA_VISIBLE_DEVICES": node.nvml.uuids[gpu]}
    node.spawn(*apart, node.control.path, "-f", env=node.control.environment(pipe_dir) | visible)
    node.control.ask(pipe_dir)
    both = standalone(a=(2, [0]), b=(2, [1]))
    (blocker,) = changes(node, both)["nvidia.com/b"]["after"]
    node.configure(both)
    assert blocker.partition(",")[0] in node.wait_daemon(State.WAITING, "nvidia.com/b").reason


def test_a_start_does_not_wait_for_a_silent_stranger_and_the_preview_allows_for_that(node):
    start(node, standalone(a=(2, [0])))
    (paths := node.layout.of("nvidia.com/b")).pipe_dir.mkdir(parents=True)
    with (
        paths.control_lock.open("w") as lock,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as deaf,
    ):
        fcntl.lockf(lock, fcntl.LOCK_EX)
        deaf.bind(str(paths.control_socket))
        deaf.listen()
        (blocker,) = changes(node, both := standalone(a=(2, [0]), b=(2, [1])))["nvidia.com/b"][
            "after"
        ]
        assert blocker.endswith("if it answers")
        node.configure(both)
        node.wait_daemon(State.READY, "nvidia.com/b")


@pytest.mark.parametrize("by_flag", [True, False])
def test_it_foretells_the_refusal_of_a_config_that_would_move_the_root(node, by_flag):
    if not by_flag:
        del node.env["MPSD_ROOT"]
    start(node, sharing() + f"flags: {{mpsRoot: {node.root}}}\n")
    said = json.loads(live(node, moved := sharing(replicas=2), "--root", node.root, "--json"))
    node.configure(moved)
    last = node.wait_status(
        lambda now: now.has_read(config_file.digest(moved.encode()))
    ).last_reload
    is_warned = any("move the root" in each for each in said["warnings"])
    assert (last.taken, is_warned) == (by_flag, not by_flag)


@pytest.mark.parametrize("text", ["", "version: v1"])
def test_a_named_config_that_is_gone_is_missed_by_every_command(node, text):
    node.configure(text)
    assert node.mpsd("run", "--when-idle=exit").returncode == 0
    node.config_file.unlink()
    for words in (
        ("wait", "--timeout=0", "--config-file", node.config_file),
        ("plan", "--live"),
        ("run",),
    ):
        assert "cannot read the config" in node.mpsd(*words).stderr


def test_an_empty_default_config_that_has_been_seen_must_stay(node):
    node.configure("")
    del node.env["MPSD_CONFIG_FILE"]
    as_default = (sys.executable, "-c", AS_DEFAULT, node.config_file, "run")
    node.start("--when-idle=wait", "--no-watch", command=as_default)
    node.wait_ready()
    node.config_file.unlink()
    waited = node.mpsd("wait", "--timeout=0", "--config-file", node.config_file)
    assert "cannot read the config" in waited.stderr


def test_a_start_waits_for_no_job_if_the_supervisor_keeps_the_modes(node):
    start(node, standalone(a=(2, [0])), "--compute-mode", "keep")
    node.nvml.add_process(1, node.spawn("sleep", "600").pid)
    assert changes(node, both := standalone(a=(2, [0]), b=(2, [1])))["nvidia.com/b"]["after"] == []
    assert apply(node, both)["nvidia.com/b"] == "start"


def test_the_flags_are_published_alike_with_and_without_a_supervisor(node):
    def published(config):
        start(node, config, "--compute-mode", "keep", "--mig-strategy", "mixed")
        status = node.wait_status(lambda now: now.in_force(config_file.digest(config.encode())))
        return status.standalone, status.mig_strategy, status.keeps_compute_modes

    assert published("version: v1\n") == published(sharing()) == (True, "mixed", True)


def test_off_is_published_alike_with_and_without_an_event_loop(node):
    def published(*flags):
        node.layout.status_file.unlink(missing_ok=True)
        recorded = ("--compute-mode=keep", "--watch-xids", "--warm-server=0")
        assert node.mpsd("run", "--when-idle=exit", *recorded, *flags).returncode == 0
        status = node.status()
        return status._replace(last_reload=status.last_reload._replace(read_at=0, read_uptime=0))

    node.configure("version: v1\n")
    assert published() == published("--metrics-file", node.base / "metrics.prom")


def test_a_start_waits_for_a_hold_whose_daemon_has_gone(node):
    start(node, standalone(a=(2, [0])))
    offer, whole = node.status().offers
    share = whole.devices[0]._replace(daemon="nvidia.com/old")
    write_hold(node.layout, Hold("nvidia.com/old", "0", offer.kind, share, namespace="ml", pod="p"))
    both = standalone(a=(2, [0]), b=(2, [1]))
    assert changes(node, both)["nvidia.com/b"]["after"] == ["pod ml/p"]
    node.configure(both)
    node.wait_status(lambda status: any("pod ml/p" in d.reason for d in status.daemons))


def test_a_smaller_tier_changes_though_its_daemon_does_not(node):
    start(node, tiers("[0]"))
    assert "No daemon of the running node would change" in node.mpsd("plan", "--live").stdout
    change = changes(node, tiers("[0]", SMALL.replace("2Gi", "1Gi")))[daemon_on(node, 0)]
    details = ["nvidia.com/small 4 x (10%, 2048 MiB, low) -> 4 x (10%, 1024 MiB, low)"]
    assert (change["action"], change["details"]) == ("change", details)


def test_a_lost_gpu_is_no_drain(node):
    start(node, sharing())
    node.nvml.lose(1)
    assert changes(node, sharing())[GPU]["action"] == "keep"
    node.nvml.recover(1)


def test_it_and_the_doctor_take_the_supervisors_flags(node):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    slices = sharing(2).replace(GPU, "mig-3g.20gb")
    named = {"kind": "ConfigMap", "apiVersion": "v1", "data": {"on": slices, "off": "version: v1"}}
    start(node, json.dumps(named), "--config-name", "on", "--mig-strategy", "mixed")
    del node.env["MPSD_CONFIG_FILE"]
    found = json.loads(node.mpsd("plan", "--live", "--json").stdout)["changes"]
    assert [change["action"] for change in found] == ["keep", "keep"]
    checks = json.loads(node.mpsd("doctor", "--json").stdout)["checks"]
    assert [check["verdict"] for check in checks if check["check"] == "config"] == ["ok"]
    assert "--standalone" in [check["message"] for check in checks]


def test_it_needs_a_running_node(node):
    done = node.mpsd("plan", "--live")
    assert (done.returncode, "mpsd is not running" in done.stderr) == (1, True)
    assert node.mpsd("plan", "--live", "--simulate", "t4").returncode == 2


def test_a_start_waits_for_no_hold_that_is_past_the_drain_timeout(node):
    start(node, standalone(a=(2, [0])), "--drain-timeout", "0.2")
    offer, whole = node.status().offers
    hold = Hold("nvidia.com/old", "0", offer.kind, whole.devices[0], namespace="ml", pod="p")
    write_hold(node.layout, hold)
    node.wait_status(lambda status: status.expired_holds == (hold.key,))
    both = standalone(a=(2, [0]), b=(2, [1]))
    assert changes(node, both)["nvidia.com/b"]["after"] == []
    assert apply(node, both)["nvidia.com/b"] == "start"


def job_of_a_dead_daemon(node):
    """On GPU 1, from the pipe directory of b."""
    node.control.switch("servers-stay")
    start(node, standalone(a=(2, [0])))
    paths = node.layout.of("nvidia.com/b")
    for directory in (paths.pipe_dir, paths.log_dir):
        directory.mkdir(parents=True)
    env = node.control.environment(paths.pipe_dir) | {"CUDA_VISIBLE_DEVICES": node.nvml.uuids[1]}
    as_mpsd_would = ("sh", "-c", 'exec "$0" -f >"$1" 2>&1', node.control.path, paths.control_log)
    node.spawn(*as_mpsd_would, env=env, start_new_session=True)
    node.ask(resource="nvidia.com/b")
    job, daemon = node.connect("nvidia.com/b"), node.daemon_pid("nvidia.com/b")
    os.kill(daemon, signal.SIGKILL)
    return job


def test_a_start_waits_for_a_busy_orphan_of_its_directory_on_any_gpu(node):
    job = job_of_a_dead_daemon(node)
    moved = standalone(b=(2, [0]))
    eventually(lambda: str(job.server) in " ".join(changes(node, moved)["nvidia.com/b"]["after"]))
    node.configure(moved)
    node.wait_status(lambda status: f"waiting for 1 client: pid {job.pid}" in status.reason)


def test_a_start_waits_for_no_idle_server_that_a_dead_daemon_has_left(node):
    job = job_of_a_dead_daemon(node)
    job.leave()
    both = standalone(a=(2, [0]), b=(2, [1]))
    eventually(lambda: changes(node, both)["nvidia.com/b"]["after"] == [])
    assert alive(job.server)
    assert apply(node, both)["nvidia.com/b"] == "start"


def test_it_shows_no_change_of_limits_that_bind_nobody(node):
    node.nvml.set_gpus("p100")
    start(node, sharing(2))
    assert changes(node, sharing(4))[GPU]["details"] == ["replicas 2 -> 4"]


def test_a_known_gpu_that_is_lost_is_not_blamed_for_a_wrong_index(node):
    start(node, standalone(a=(2, [0])))
    node.nvml.lose(1)
    done = node.mpsd("plan", "--live", "--config-file", "-", input=standalone(a=(2, [7])))
    assert (done.returncode, "without it" in done.stderr) == (2, False)
    node.nvml.recover(1)


def test_a_count_keeps_a_gpu_that_it_waits_for_until_mpsd_is_stopped(node):
    node.nvml.set_gpus("3xt4")
    node.nvml.add_process(2, node.spawn("sleep", "600").pid)
    node.configure(per_gpu("name: gpu, rename: a, replicas: 2, devices: [1, 2]"))
    supervisor = node.start("--standalone")
    status = node.wait_status(lambda s: [d.state for d in s.daemons].count(State.READY) == 1)
    assert status.held == dict.fromkeys(node.nvml.uuids[1:], "nvidia.com/a")
    counted = changes(node, per_gpu("name: gpu, rename: a, replicas: 2, devices: 2"))
    assert sorted(change["gpus"] for change in counted.values()) == [[1], [2]]
    supervisor.stop(signal.SIGKILL)
    assert node.status().held == status.held  # the next supervisor adopts them
    assert node.mpsd("stop").returncode == 0
    assert node.status().held == {}


def test_a_start_waits_for_a_gpu_that_another_mpsd_has(node):
    start(node, standalone(a=(2, [0])))
    (config := node.base / "other.yaml").write_text(standalone(c=(2, [1])))
    other = node.start("--standalone", "--root", node.base / "other", "--config-file", config)
    assert node.mpsd("wait", "--root", node.base / "other", "--config-file", config).returncode == 0
    (rival,) = changes(node, both := standalone(a=(2, [0]), b=(2, [1])))["nvidia.com/b"]["after"]
    assert f"another mpsd (pid {other.pid})" in rival
    node.configure(both)
    node.wait_daemon(State.WAITING, "nvidia.com/b")
    assert changes(node, both)["nvidia.com/b"]["after"] == [rival]
    assert changes(node, standalone(renamed=(2, [0])))["nvidia.com/renamed"]["after"] == [
        "the drain of nvidia.com/a"
    ]
    other.stop()


def test_a_count_that_shrinks_again_gives_up_the_gpu_that_it_only_waits_for(node):
    def counted(devices):
        return per_gpu(f"name: gpu, rename: a, replicas: 2, devices: {devices}")

    node.nvml.add_process(0, node.spawn("sleep", "600").pid)
    start(node, counted([1]))
    serving = daemon_on(node, 1)
    node.configure(counted(2))
    node.wait_status(lambda status: any(d.state is State.WAITING for d in status.daemons))
    assert changes(node, counted(1))[serving]["action"] == "keep"
    assert apply(node, counted(1))[serving] == "keep"


def test_a_count_of_time_sliced_gpus_is_not_kept_past_its_supervisor(node):
    config = standalone(a=(2, [1])).replace("mps:", "timeSlicing:")
    supervisor = start(node, config, "--when-idle", "wait")
    assert node.status().held == {node.nvml.uuids[1]: "nvidia.com/a"}
    supervisor.stop(signal.SIGKILL)
    assert node.status().held == {}


def test_a_config_that_is_gone_is_not_taken_for_off(node):
    start(node, sharing())
    node.config_file.unlink()
    node.wait_status(lambda status: not status.last_reload.taken)
    waited = node.mpsd("wait", "--config-file", node.config_file, "--timeout", "0")
    del node.env["MPSD_CONFIG_FILE"]
    for done in (waited, node.mpsd("plan", "--live")):
        assert f"{node.config_file}: cannot read the config" in done.stderr
    as_default = node.spawn(sys.executable, "-c", AS_DEFAULT, node.config_file, "plan", "--live")
    assert as_default.finish() and "cannot read the config" in as_default.log
