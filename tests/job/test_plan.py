import pytest

from mpsd.config.model import MemoryLimit
from mpsd.errors import ConfigError, HostError
from mpsd.gpu import callers_gpus
from mpsd.gpu.model import MigDevice
from mpsd.job.plan import JobLimits, plan_job
from mpsd.sim.gpus import parse_node

NODE = parse_node("4xa100.40gb")
UUIDS = tuple(gpu.uuid for gpu in NODE.gpus)
NO_LIMITS = JobLimits()


def plan(node=NODE, limits=NO_LIMITS, held=(), is_rank=True, **environment):
    def holder(uuid):
        return "another mpsd (pid 7)" if uuid in held else ""

    return plan_job(node, environment, limits, holder, is_rank=is_rank)


def test_a_ranks_daemon_serves_the_steps_gpus_and_a_lone_commands_only_its_own():
    assert plan(CUDA_VISIBLE_DEVICES="2").spec.uuids == UUIDS
    assert plan(CUDA_VISIBLE_DEVICES="2", SLURM_STEP_GPUS="2,3").spec.uuids == UUIDS[2:]
    assert plan(CUDA_VISIBLE_DEVICES="2", SLURM_STEP_GPUS="4,5,6,7").spec.uuids == UUIDS  # a cgroup
    assert plan(CUDA_VISIBLE_DEVICES="2", is_rank=False).spec.uuids == UUIDS[2:3]


def test_the_command_keeps_its_order_of_gpus_and_gets_no_limit_unasked():
    assert plan(CUDA_VISIBLE_DEVICES=f"3,{UUIDS[1][:12]}").environment({}, "/r") == {
        "CUDA_MPS_PIPE_DIRECTORY": "/r/nvidia.com/gpu/pipe",
        "CUDA_VISIBLE_DEVICES": f"{UUIDS[3]},{UUIDS[1]}",
    }


def test_an_inherited_variable_cannot_shed_the_memory_limit():
    inherited = {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "9=1G"}
    assert "9=1G" not in plan(limits=JobLimits(clients=2)).environment(inherited, "/r").values()
    lifted = plan(limits=JobLimits(memory=MemoryLimit("none")))
    assert "9=1G" not in lifted.environment(inherited, "/r").values()
    assert "9=1G" in plan().environment(inherited, "/r").values()


def test_a_supervisors_gpu_is_left_out_and_refused_only_if_picked():
    assert plan(held=UUIDS[:1], CUDA_VISIBLE_DEVICES="1").spec.uuids == UUIDS[1:]
    with pytest.raises(HostError, match=r"GPU 0.* is held by another mpsd \(pid 7\)"):
        plan(held=UUIDS[:1])


def test_a_slice_has_a_daemon_to_itself():
    slices = tuple(MigDevice("3g.20gb", f"MIG-{UUIDS[n][4:]}", 20000, 3, 3) for n in (1, 2))
    node = NODE._replace(gpus=(NODE.gpus[0]._replace(mig_enabled=True, mig_devices=slices),))
    (served,) = plan(node, JobLimits(clients=2), CUDA_VISIBLE_DEVICES=slices[1].uuid).spec.gpus
    assert (served.uuid, served.memory_limit_mib) == (slices[1].uuid, 10000)
    with pytest.raises(ConfigError, match="one MIG slice"):
        plan(node)


def test_limits_that_would_not_hold_are_refused():
    old = NODE._replace(gpus=(NODE.gpus[0]._replace(compute_major=6),))
    assert plan(old).spec.uuids == UUIDS[:1]
    with pytest.raises(ConfigError, match="before Volta"):
        plan(old, JobLimits(threads=50))


def test_no_gpu_is_no_job():
    with pytest.raises(HostError, match="--gres=gpu:1"):
        plan(NODE._replace(gpus=()))
    with pytest.raises(ConfigError, match="'' does not name one GPU"):
        plan(CUDA_VISIBLE_DEVICES="")


def test_the_number_of_a_gpu_with_several_slices_is_answered_with_how_to_name_one():
    with pytest.raises(ConfigError, match="one MIG slice"):
        plan(parse_node("a100:2x3g.20gb"), CUDA_VISIBLE_DEVICES="0")


def test_a_gpu_that_nvml_describes_but_that_may_not_be_opened_is_not_the_callers(monkeypatch):
    node = NODE._replace(gpus=tuple(gpu._replace(minor=gpu.index) for gpu in NODE.gpus[:2]))
    monkeypatch.setattr(callers_gpus, "_is_denied", lambda path: path == "/dev/nvidia0")
    monkeypatch.setattr(callers_gpus, "callers_numbers", lambda: {UUIDS[1]: 0})
    assert [gpu[:2] for gpu in callers_gpus.callers_part(node).gpus] == [(0, UUIDS[1])]


def test_no_memory_limit_is_not_a_limit_that_would_not_hold():
    assert plan(parse_node("p100"), JobLimits(memory=MemoryLimit("none"))).spec.uuids


def test_a_gpu_from_before_volta_is_in_the_way_only_of_a_job_that_sees_it():
    node = parse_node("p100,v100")
    assert plan(node, CUDA_VISIBLE_DEVICES="1").spec.uuids == (node.gpus[1].uuid,)
    with pytest.raises(ConfigError, match="name GPUs of one kind in CUDA_VISIBLE_DEVICES"):
        plan(node)
