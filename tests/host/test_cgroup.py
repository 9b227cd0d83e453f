import pytest

from mpsd.host.cgroup import Cgroup, slurm_job_of, workload_of

POD = "3f2a9c1e-7b64-4d0a-9e55-0c8d21b7a6f4"
SLICE = POD.replace("-", "_")
STATIC = POD.replace("-", "")
ID = "5d41c0de" * 8
BURSTABLE = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{SLICE}.slice"

PATHS = {
    "containerd, systemd": (f"{BURSTABLE}/cri-containerd-{ID}.scope", POD, ID),
    "guaranteed": (f"/kubepods.slice/kubepods-pod{SLICE}.slice/cri-containerd-{ID}.scope", POD, ID),
    "containerd, cgroupfs": (f"/kubepods/besteffort/pod{POD}/{ID}", POD, ID),
    "drivers that disagree": (
        f"/system.slice/containerd.service/kubepods-burstable-pod{SLICE}.slice:cri-containerd:{ID}",
        POD,
        ID,
    ),
    "CRI-O, systemd": (f"{BURSTABLE}/crio-{ID}.scope/container", POD, ID),
    "CRI-O, cgroupfs": (f"/kubepods/burstable/pod{POD}/crio-{ID}", POD, ID),
    "a static pod": (f"/kubepods/burstable/pod{STATIC}/{ID}", STATIC, ID),
    "another cgroup root": (
        f"/kubelet.slice/kubelet-kubepods-pod{SLICE}.slice/cri-containerd-{ID}.scope",
        POD,
        ID,
    ),
    "seen from a sibling's cgroup namespace": (f"/../../pod{POD}/{ID}", POD, ID),
    "a pod alone": (BURSTABLE, POD, None),
    "Docker, systemd": (f"/system.slice/docker-{ID}.scope", None, ID),
    "Docker, cgroupfs": (f"/docker/{ID}", None, ID),
    "Podman, rootless": (f"/user.slice/user@1000.service/libpod-{ID}.scope/container", None, ID),
    "Podman, cgroupfs": (f"/libpod_parent/libpod-{ID}", None, ID),
    "a Podman pod": (f"/machine-libpod_pod_{'ab' * 32}.slice/libpod-{ID}.scope", None, ID),
    "a container that poses as a pod": (f"/docker/{ID}/kubepods/pod{POD}/{'ab' * 32}", None, ID),
    "kind": (
        f"/system.slice/docker-{'ab' * 32}.scope/kubelet.slice/kubelet-kubepods.slice"
        f"/kubelet-kubepods-pod{SLICE}.slice/cri-containerd-{ID}.scope",
        POD,
        ID,
    ),
    "a pod that poses as a node": (
        f"/kubepods/pod{POD}/{ID}/kubelet/kubepods/pod{'1' * 32}/{'ab' * 32}",
        POD,
        ID,
    ),
    "a login": ("/user.slice/user-1000.slice/session-3.scope", None, None),
    "the root": ("/", None, None),
}


@pytest.mark.parametrize(("path", "pod_uid", "container_id"), PATHS.values(), ids=PATHS)
@pytest.mark.parametrize("form", ["0::{}\n", "12:rdma:/\n11:cpu,cpuacct:{0}\n1:name=systemd:{0}\n"])
def test_names_the_pod_and_the_container(form, path, pod_uid, container_id):
    assert workload_of(form.format(path)) == Cgroup(pod_uid, container_id)


def test_a_process_that_is_gone_has_no_workload():
    assert workload_of("") == Cgroup(None, None)


@pytest.mark.parametrize(
    ("cgroups", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_77/step_0/user/task_0", "77"),
        ("0::/system.slice/gpu01_slurmstepd.scope/job_77/step_batch", "77"),
        ("5:pids:/system.slice/slurmd.service\n4:memory:/slurm/uid_1000/job_77/step_0\n", "77"),
        ("4:freezer:/slurm_gpu01/uid_1000/job_77\n", "77"),
        ("0::/system.slice/slurmstepd.scope/system", None),
        (f"0::/docker/{ID}/slurmstepd.scope/job_77", None),
        ("0::/user.slice/user@1000.service/app.slice/slurmstepd.scope/job_77", None),
    ],
)
def test_names_the_slurm_job(cgroups, job):
    assert slurm_job_of(cgroups) == job
