"""What the kubelet is offered, through restarts, changes of config and other plugins."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import Queue

import pytest

from integration.doubles import plugin_api as api
from integration.waiting import eventually
from mpsd.root.served import ServedRecord, read_served
from mpsd.status import Phase, Status
from tests.offers import DEV, GPU, LARGE, SMALL, mps, sliced, uuid, whole


def test_every_kind_of_offer_is_listed_with_its_numa_node(site, kubelet):
    site.serve(mps(), mps(LARGE, replicas=1), sliced(2), whole(3))
    assert kubelet.allocatable() == {SMALL: 4, LARGE: 2, DEV: 3, GPU: 1}
    assert [(each.id, each.topology.nodes[0].id) for each in kubelet.devices[SMALL]] == [
        (f"{uuid(gpu)}::{number}", gpu) for gpu in (0, 1) for number in (0, 1)
    ]
    assert [each.id for each in kubelet.devices[GPU]] == [uuid(3)]
    assert {each.topology for each in kubelet.devices[DEV]} == {None}
    assert site.problems() == ""
    assert len(os.listdir(f"/proc/{site.plugin.pid}/task")) == 1


def test_it_waits_for_the_kubelet_and_the_supervisor_and_says_so(site, kubelet):
    assert "no device plugin runs" in site.problems()
    kubelet.stop()
    site.start()
    site.plugin.wait_log("mpsd is not running")
    site.publish(mps())
    site.plugin.wait_log(f"cannot register {SMALL}: there is no {kubelet.directory}/kubelet.sock")
    assert "check that the kubelet runs" in site.problems()
    kubelet.start()
    site.wait_for(mps())


@pytest.mark.parametrize("upset", ["restart", "hang-up", "socket deleted"])
def test_it_registers_again(site, kubelet, upset):
    site.serve(mps(), whole(3))
    for round_ in range(2, 5):
        if upset == "restart":
            kubelet.stop()
            kubelet.start()
        elif upset == "hang-up":
            kubelet.hang_up()
        else:
            for path in list(kubelet.directory.glob("mpsd-*")):
                path.unlink()
        eventually(lambda n=round_: len(kubelet.registrations) >= 2 * n)
        site.wait_for(mps(), whole(3))
    assert kubelet.admit("a", SMALL).given.mounts


def test_a_refused_registration_is_quoted_and_tried_again(site, kubelet):
    kubelet.refusal = "the ResourceName is invalid"
    site.publish(mps())
    site.start()
    site.plugin.wait_log(kubelet.refusal)
    kubelet.refusal = ""
    site.wait_for(mps())


def test_resources_come_and_go_and_leave_the_others_alone(site, kubelet):
    site.serve(mps(), whole(3))
    site.publish(mps(threads=50), sliced(3))
    site.wait_for(mps(), sliced(3))
    eventually(lambda: len(list(kubelet.directory.glob("mpsd-*"))) == 2)
    assert kubelet.devices[GPU] == ()  # or its capacity would stay for five minutes
    assert [offer.resource for offer in kubelet.offers].count(SMALL) == 1


def test_a_device_is_withdrawn_alone_and_comes_back(site, kubelet):
    site.serve(mps(), times=["health.REPAIR_GRACE_S=0.1"])
    site.publish(mps(down=[1]))
    kubelet.wait_for({SMALL: 2})
    assert [each.health for each in kubelet.devices[SMALL]] == ["Healthy"] * 2 + ["Unhealthy"] * 2
    site.plugin.wait_log(f"{SMALL} on {uuid(1)} is withdrawn: its daemon has died")
    site.publish(mps())
    kubelet.wait_for({SMALL: 4})
    assert len(kubelet.registrations) == 1


def test_a_supervisor_that_stays_dead_is_noticed_without_a_poll(site, kubelet):
    site.serve(mps(), whole(3), times=["health.SUPERVISOR_GRACE_S=0.1"])
    site.lose_supervisor()
    kubelet.wait_for({}, timeout_s=20)  # the watch's own poll takes 30 s
    assert "mpsd has died" in site.problems()
    site.announce(Status(False, phase=Phase.STARTING))
    site.publish(mps(), whole(3))
    site.wait_for(mps(), whole(3))
    assert len(kubelet.registrations) == 2


def test_a_stop_leaves_no_socket_and_a_restart_gives_the_same_ids(site, kubelet):
    site.serve(mps())
    before = kubelet.devices[SMALL]
    site.plugin.send_signal(signal.SIGHUP)
    assert site.plugin.stop() == 0
    assert not list(kubelet.directory.glob("mpsd-*"))
    kubelet.wait_for({})
    site.serve(mps(threads=10))
    assert kubelet.devices[SMALL] == before


def test_a_list_too_long_for_the_kubelet_is_cut_and_reported(site, kubelet):
    site.publish(sliced(0, replicas=999_999_999))
    site.start()
    site.plugin.wait_log("lower its replicas")
    assert eventually(kubelet.allocatable)[DEV] > 65_000  # the stand-in, too, takes 4 MiB at most


def test_only_the_named_resources_are_served(site, kubelet):
    site.publish(mps(), whole(3))
    site.start("--resources=gpu-small, gpu-smal")
    site.wait_for(mps())
    site.plugin.wait_log(f"names nvidia.com/gpu-smal, but mpsd offers {SMALL}, {GPU}")
    assert read_served(site.node.layout)["device-plugin"].uuids == (uuid(0), uuid(1))


def test_a_device_of_the_other_server_is_left_out_until_that_lets_go(site, kubelet):
    other = ServedRecord(site.node.layout, "dra")
    other.claim([uuid(0)])
    site.publish(mps())
    site.start(times=["offers.RETRY_S=0.05"])
    kubelet.wait_for({SMALL: 2})
    site.plugin.wait_log(f"{uuid(0)} is left out, because `mpsd dra` serves or holds it")
    other.claim([])
    kubelet.wait_for({SMALL: 4})
    assert other.claim([uuid(0)]) == {uuid(0): "device-plugin"}


def test_a_second_plugin_on_the_root_is_refused(site):
    site.serve(mps())
    site.start()
    assert site.plugin.finish() == 1
    assert "another `mpsd device-plugin` runs" in site.plugin.log


@contextmanager
def rival(kubelet, endpoint, resource, device):
    end = Queue()

    def watch(*_):
        yield api.DeviceList((api.Device(device, "Healthy"),))
        end.get()

    with ThreadPoolExecutor(2) as pool:
        server = api.grpc.server(pool, [api.LIST_AND_WATCH.served_by(watch)])
        server.add_insecure_port(f"unix:{kubelet.directory / endpoint}")
        server.start()
        try:
            with api.connect(kubelet.directory / api.KUBELET_SOCKET) as channel:
                api.REGISTER.on(channel)(api.RegisterRequest(api.VERSION, endpoint, resource))
            eventually(lambda: kubelet.allocatable().get(resource) == 1)
            yield
        finally:
            end.put(None)
            server.stop(None).wait()


@pytest.mark.parametrize("first", [True, False], ids=["it was there", "it comes later"])
@pytest.mark.parametrize(
    ("endpoint", "device"), [("nvidia-gpu.sock", uuid(2)), ("theirs.sock", "card0")]
)
def test_another_plugin_on_a_name_is_named_and_not_fought(site, kubelet, first, endpoint, device):
    if not first:
        site.serve(mps(), whole(2, 3))
    with rival(kubelet, endpoint, GPU, device):
        if first:
            site.publish(mps(), whole(2, 3))
            site.start()
        site.plugin.wait_log(
            f"another device plugin offers {GPU}, on {kubelet.directory / endpoint} "
            f"(pid {os.getpid()} "
        )
        assert "another device plugin" in site.problems()
        kubelet.wait_for({SMALL: 4, GPU: 1})
    site.wait_for(mps(), whole(2, 3))
    assert kubelet.admit("a", GPU).ids == (uuid(2),)


def test_a_plugin_of_another_name_is_no_rival(site, kubelet):
    with rival(kubelet, "nic.sock", "example.com/nic", "eth0"):
        site.publish(mps())
        site.start()
        kubelet.wait_for({SMALL: 4, "example.com/nic": 1})
        assert site.problems() == ""


@pytest.mark.parametrize("flag", ["--resources=a/b/c", "--resources=,", "--cdi-kind=gpu"])
def test_a_bad_flag_is_refused_in_a_line(node, flag):
    refused = node.mpsd("device-plugin", flag)
    assert refused.returncode == 2
    assert "such as" in refused.stderr and refused.stderr.count("\n") == 1
