"""Admitting pods, starting their containers, and the holds that follow them."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from grpc import RpcError

from integration.doubles.kubelet import Pod
from integration.waiting import eventually
from mpsd.root.holds import holds_dir
from mpsd.spec import OfferKind
from mpsd.status import Phase, Status
from tests.offers import DEV, GPU, LARGE, SMALL, daemon_of, mps, sliced, uuid, whole

FIRST, SECOND = f"{uuid(0)}::0", f"{uuid(1)}::0"
PATIENT = ["health.REPAIR_GRACE_S=60", "health.SUPERVISOR_GRACE_S=60"]
VISIBLE = "NVIDIA_VISIBLE_DEVICES"


def host_paths(pod):
    return {mount.container_path: mount.host_path for mount in pod.given.mounts}


def after(repair, call, *arguments, **options):
    """The result of a call that must not return before the repair."""
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(call, *arguments, **options)
        early = wait([result], timeout=0.3).done
        repair()
        assert not early, result.result()
        return result.result()


def test_each_kind_of_pod_gets_its_share(site, kubelet):
    site.serve(mps(), mps(LARGE, replicas=1, threads=50), sliced(2), whole(3, 4))
    small = kubelet.admit("small", SMALL)
    assert (small.env[VISIBLE], small.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]) == (uuid(0), "25")
    pipe_dir = host_paths(small)[small.env["CUDA_MPS_PIPE_DIRECTORY"]]
    assert pipe_dir == str(site.node.pipe_dir(daemon_of(0)))
    large = kubelet.admit("large", LARGE)  # away from the other tier's pod
    assert (large.env[VISIBLE], large.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]) == (uuid(1), "50")
    for pod, gpus in ((kubelet.admit("a", DEV, 2), [2]), (kubelet.admit("b", GPU, 2), [3, 4])):
        assert pod.env == {VISIBLE: ",".join(map(uuid, gpus))}
        assert not pod.given.mounts


@pytest.mark.parametrize(("policy", "gpus"), [("spread", [0, 1, 0]), ("pack", [0, 0, 1])])
def test_pods_are_spread_or_packed(site, kubelet, policy, gpus):
    site.serve(mps(), flags=[f"--allocation-policy={policy}"])
    assert [kubelet.admit(name, SMALL).env[VISIBLE] for name in "abc"] == list(map(uuid, gpus))


def test_the_driver_gets_in_by_mounts(site, kubelet):
    site.serve(mps(), flags=["--device-list-strategy=volume-mounts"])
    pod = kubelet.admit("a", SMALL)
    assert pod.env[VISIBLE] == "/var/run/nvidia-container-devices"
    assert host_paths(pod)[f"{pod.env[VISIBLE]}/{uuid(0)}"] == "/dev/null"


def test_the_driver_gets_in_by_cdi(site, kubelet):
    site.serve(mps(), flags=["--device-list-strategy=cdi-cri"])
    pod = kubelet.admit("a", SMALL)
    assert pod.given.cdi_devices == ((f"nvidia.com/gpu={uuid(0)}",),)
    assert VISIBLE not in pod.env and pod.env["CUDA_MPS_PIPE_DIRECTORY"] in host_paths(pod)


def test_refusals_name_the_fix_and_hold_nothing(site, kubelet):
    site.serve(mps(down=[1]), sliced(2, strict=True))
    for resource, ids, words in [
        (SMALL, [FIRST, f"{uuid(0)}::1"], "asks for 2.*larger tier"),
        (DEV, [f"{uuid(2)}::0", f"{uuid(2)}::1"], "asks for 2.*ask for 1"),
        (SMALL, [SECOND], "withdrawn: its daemon has died"),
        (SMALL, [f"{uuid(2)}::0"], "does not offer"),
        (SMALL, [uuid(0)], "does not offer"),
        (SMALL, [], "does not offer"),
    ]:
        with pytest.raises(RpcError, match=words):
            kubelet.admit("a", resource, ids=ids)
    assert site.holds() == ()


def test_where_several_units_are_allowed_they_give_one_share(site, kubelet):
    site.serve(mps(strict=False))
    assert kubelet.admit("a", SMALL, ids=[FIRST, SECOND]).env[VISIBLE] == uuid(0)
    site.wait_holders("a", "a")
    assert {hold.uuid for hold in site.holds()} == {uuid(0)}


def test_allocate_waits_out_a_repair_and_a_restart_of_the_supervisor(site, kubelet):
    site.serve(mps(), times=PATIENT)
    site.publish(mps(down=[0]))
    after(lambda: site.publish(mps()), kubelet.admit, "a", SMALL, ids=[FIRST])

    def restart():
        site.announce(Status(False, phase=Phase.STARTING))
        site.publish(mps(threads=30))

    site.lose_supervisor()
    pod = after(restart, kubelet.admit, "b", SMALL, ids=[SECOND])
    assert pod.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "30"
    assert len(kubelet.offers) == 1


def test_allocate_gives_up_when_the_grace_ends(site, kubelet):
    site.serve(mps(), times=["health.REPAIR_GRACE_S=0.2"])
    site.publish(mps(down=[0]))
    with pytest.raises(RpcError, match="its daemon has died"):
        kubelet.admit("a", SMALL, ids=[FIRST])


def test_a_container_restarts_only_under_its_daemon(site, kubelet):
    site.serve(mps(), whole(3), times=["service.PRE_START_WAIT_S=1.5"])
    pod, other, plain = (kubelet.admit(*each) for each in (("a", SMALL), ("b", SMALL), ("c", GPU)))
    site.publish(mps(down=[0]), whole(3))
    kubelet.start_container(other)
    with pytest.raises(RpcError, match="daemon is backing-off: its daemon has died"):
        kubelet.start_container(pod)
    after(lambda: site.publish(mps(), whole(3)), kubelet.start_container, pod)
    site.lose_supervisor()
    kubelet.start_container(plain)
    after(lambda: site.publish(mps(), whole(3)), kubelet.start_container, pod)


def test_a_resource_that_is_gone_still_admits_its_holders(site, kubelet):
    site.serve(mps(), times=["service.PRE_START_WAIT_S=0.1"])
    pod = kubelet.admit("a", SMALL)
    site.publish(whole(1), draining=[0])
    site.wait_for(whole(1))
    kubelet.stop()
    kubelet.start()
    eventually(lambda: [each.resource_name for each in kubelet.registrations].count(SMALL) == 2)
    kubelet.start_container(pod)
    site.publish(whole(1))  # as after --drain-timeout
    with pytest.raises(RpcError, match="no longer planned"):
        kubelet.start_container(pod)
    site.wait_lists()
    del kubelet.pods["a"]
    eventually(lambda: not list(kubelet.directory.glob("mpsd-gpu-small-*")))


def test_a_hold_is_there_before_the_reply_and_follows_its_pod(site, kubelet):
    kubelet.list_fails = True
    site.serve(mps())
    kubelet.admit("a", SMALL)
    (hold,) = site.holds()
    assert (hold.resource, hold.device_id, hold.daemon) == (SMALL, FIRST, daemon_of(0))
    assert (hold.confirmed, hold.pod, hold.owner) == (False, None, "device-plugin")

    site.publish(mps(threads=10))
    kubelet.list_fails = False
    site.wait_holders("a")
    (hold,) = site.holds()
    assert (hold.confirmed, hold.namespace, hold.container) == (True, "default", "main")
    assert hold.share.active_thread_percentage == 25

    kubelet.list_fails = True
    site.wait_lists()
    del kubelet.pods["a"]
    site.wait_lists()
    assert site.holds() == (hold,)
    kubelet.list_fails = False
    site.wait_holders()


def test_it_is_not_ready_while_no_hold_can_end(site, kubelet):
    kubelet.list_fails = True
    site.serve(mps())
    eventually(lambda: "--pod-resources" in site.problems())
    kubelet.list_fails = False
    eventually(lambda: not site.problems())


def test_the_hold_of_a_pod_that_never_appears_expires(site, kubelet):
    site.serve(mps(), times=["pods.PROVISIONAL_S=0.5"])
    kubelet.knows_its_pods = False
    kubelet.admit("a", SMALL)
    site.plugin.wait_log("a pod that is starting has let go")
    assert site.holds() == ()


def test_holds_outlast_the_plugin_and_a_kubelet_that_knows_no_pod_yet(site, kubelet):
    site.serve(mps())
    kubelet.admit("a", SMALL)
    kubelet.admit("b", SMALL)
    site.wait_holders("a", "b")
    site.plugin.stop(signal.SIGKILL)
    del kubelet.pods["b"]
    site.start()
    site.wait_holders("a")
    kubelet.stop()
    kubelet.knows_its_pods = False
    kubelet.start()
    site.wait_lists()
    site.wait_holders("a")
    kubelet.knows_its_pods = True
    site.wait_lists()
    shutil.rmtree(holds_dir(site.node.layout))
    site.wait_holders("a")


def test_pods_from_the_stock_plugin_are_adopted(site, kubelet):
    for pod in (Pod("a", GPU, (FIRST,)), Pod("b", SMALL, (SECOND,)), Pod("c", "x.io/nic", ("0",))):
        kubelet.pods[pod.name] = pod
    site.serve(mps())
    assert [(hold.pod, hold.uuid, hold.daemon) for hold in site.holds()] == [
        ("a", uuid(0), None),
        ("b", uuid(1), daemon_of(1)),
    ]
    assert site.holds()[1].kind is OfferKind.MPS


def test_no_share_is_given_without_its_hold(site, kubelet):
    site.serve(mps())
    holds_dir(site.node.layout).touch()
    with pytest.raises(RpcError, match=r"cannot write to .*holds"):
        kubelet.admit("a", SMALL)
