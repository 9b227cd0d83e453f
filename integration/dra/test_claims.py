"""Preparing and unpreparing, and the slices, with the test as the supervisor."""

import signal
import sys

import pytest

from integration.doubles.api_server import SLICES, claim_path
from integration.doubles.dra_kubelet import Plugin
from integration.doubles.kubelet import Kubelet
from integration.waiting import eventually
from tests.offers import GPU, SMALL, daemon_of, mps, uuid, whole

FIRST, SECOND = uuid(0).lower(), uuid(1).lower()


def opaque(source="FromClaim", driver="mpsd.local", **parameters):
    return {"source": source, "opaque": {"driver": driver, "parameters": parameters}}


def published(api):
    return sorted(each["spec"]["devices"][0]["name"] for each in api.slices())


def writes(api):
    return [request for request in api.requests if request[0] not in ("GET", "WATCH")]


@pytest.fixture
def plugin(site, publish):
    publish(mps(), whole(2))
    plugin = site.start()
    site.wait_problem("")
    return plugin


def test_a_claim_gets_its_size_and_leaves_nothing_behind(api, site, plugin):
    assert site.node.mpsd("dra", "--check").returncode == 0
    claim = api.allocate("job", SECOND, memory="3Gi", threads="20", config=[opaque(priority="low")])
    (prepared,) = plugin.prepare(claim)
    assert site.env(prepared) == {
        "CUDA_MPS_PIPE_DIRECTORY": f"/mps/{daemon_of(1)}/pipe",
        "CUDA_VISIBLE_DEVICES": uuid(1),
        "NVIDIA_VISIBLE_DEVICES": uuid(1),
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "20",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"{uuid(1)}=3072M",
        "CUDA_MPS_CLIENT_PRIORITY": "1",
    }
    assert site.edits(prepared)["hooks"]
    assert prepared.devices == (
        (("gpu",), "gpu-17", SECOND, ("mpsd.local/claim=uid-job",), "s-job"),
    )
    (hold,) = site.holds()
    assert (hold.holder, hold.resource, hold.daemon) == ("pod default/job", SMALL, daemon_of(1))
    for _ in range(2):
        assert plugin.unprepare(claim) == [("",)]
        assert not site.holds() and not any(site.cdi_dir.iterdir())


def test_a_bad_claim_fails_alone_and_says_why(api, site, plugin):
    replaced, gone, sizeless = (api.allocate(name, FIRST) for name in ("old", "gone", "sizeless"))
    api.objects[claim_path("old")] = api.allocate("newer", FIRST)
    del api.objects[claim_path("gone")]
    del sizeless["status"]["allocation"]["devices"]["results"][0]["consumedCapacity"]
    bad = {
        "use normal or low": api.allocate("a", FIRST, config=[opaque(priority=["low"])]),
        'unknown key "memory"': api.allocate("b", FIRST, config=[opaque(memory="1Gi")]),
        "it has 2 devices": api.allocate("c", FIRST, SECOND),
        "no device of mpsd.local": api.allocate("d"),
        "does not offer": api.allocate("e", uuid(2).lower()),
        "ask for 4096 or less": api.allocate("f", FIRST, memory="5Gi"),
        "is not a UID": api.allocate("../g", FIRST),
        "deleted or replaced": replaced,
        "has been deleted": gone,
        "DRAConsumableCapacity": sizeless,
    }
    good = api.allocate("good", FIRST, config=[opaque(driver="other.example.com", speed=3)])
    *failed, prepared = plugin.prepare(*bad.values(), good)
    for words, outcome in zip(bad, failed, strict=True):
        assert words in outcome.error
    assert site.env(prepared)
    assert [hold.pod for hold in site.holds()] == ["good"]


def test_claims_outlast_a_crash_and_either_of_two_drivers_takes_any_call(api, site, plugin):
    claim, half_done = api.allocate("job", FIRST), api.allocate("half", FIRST)
    prepared = plugin.prepare(claim, half_done)
    before = site.holds(), writes(api)
    site.driver.stop(signal.SIGKILL)
    (site.cdi_dir / "mpsd-claim-uid-half.json").unlink()
    old, old_process = site.start(), site.driver
    new = site.start(socket="mpsd.local.1-reg.sock")
    assert new.info.endpoint != old.info.endpoint
    del api.objects[claim_path("job")]  # a repeat does not need it
    assert old.prepare(claim, half_done) == new.prepare(claim, half_done) == prepared
    assert site.env(prepared[1]) and len(site.holds()) == len(before[0])
    old.unprepare(half_done)
    assert old_process.stop() == 0
    assert [path.name for path in site.registry.iterdir()] == ["mpsd.local.1-reg.sock"]
    site.wait_problem("")
    new.unprepare(claim)
    assert (site.holds(), writes(api)) == ((), before[1])


def test_an_unhealthy_device_takes_no_new_claim_and_keeps_the_old(api, site, publish, plugin):
    running, late = api.allocate("running", FIRST), api.allocate("late", FIRST)
    prepared = plugin.prepare(running)
    assert published(api) == [FIRST, SECOND]
    other = api.slices()[1]
    publish(mps(down=[0]))
    assert "its daemon has died" in plugin.prepare(late)[0].error
    eventually(lambda: published(api) == [SECOND])
    assert plugin.prepare(running) == prepared
    assert [hold.pod for hold in site.holds()] == ["running"]
    publish(mps())
    eventually(lambda: published(api) == [FIRST, SECOND])
    assert site.env(*plugin.prepare(late))
    assert other in api.slices()


def test_slices_are_put_back_through_a_bad_spell_of_the_api_server(api, site, plugin):
    api.refusals += [0, 429]
    api.token = "second"
    (site.node.base / "token").write_text(api.token)
    with api.changed:
        for each in api.slices():
            api.store(f"{SLICES}/{each['metadata']['name']}", None)
    site.wait_problem("Too Many Requests")
    eventually(lambda: published(api) == [FIRST, SECOND])
    site.wait_problem("")


def test_a_claim_waits_out_a_bad_spell_but_not_a_refusal(api, site, plugin):
    eventually(lambda: api.requests[-2:] == [("GET", SLICES), ("WATCH", SLICES)])  # it is at rest
    api.refusals += [0, 429, 503]
    assert site.env(*plugin.prepare(api.allocate("patient", FIRST)))
    api.refusals += [403]
    assert "ClusterRole" in plugin.prepare(api.allocate("refused", FIRST))[0].error


def test_holds_follow_the_claim_s_containers_and_end_with_the_claim(api, site, publish):
    publish(mps())
    with Kubelet() as kubelet:
        kubelet.claims = {"one": "shared"}
        plugin = site.start(f"--pod-resources={kubelet.pod_resources}")
        claim = api.allocate("shared", FIRST, pods=["one"])
        plugin.prepare(claim)

        def users_are(*pods):
            named = [(pod, "main") for pod in pods]
            eventually(lambda: [(hold.pod, hold.container) for hold in site.holds()] == named)

        users_are("one")
        kubelet.claims = {"one": "shared", "two": "shared"}
        users_are("one", "two")
        kubelet.claims = {"two": "shared"}
        users_are("two")
        kubelet.claims = {}
        eventually(lambda: api.requests.count(("GET", claim_path("shared"))) > 2)
        users_are("two")
        del claim["status"]["reservedFor"]
        users_are()
        assert not any(site.cdi_dir.iterdir())


def allocate_anew(api, name, device, **consumed):
    """As after its pod was deleted by force: the UID stays, and the share is another."""
    claim = api.allocate(name, device, **consumed)
    claim["status"]["allocation"]["devices"]["results"][0]["shareID"] = "anew"
    return claim


def test_a_claim_that_is_allocated_anew_gets_its_new_share(api, site, plugin):
    plugin.prepare(api.allocate("job", FIRST))
    prepared = plugin.prepare(claim := allocate_anew(api, "job", SECOND, memory="2Gi"))
    assert site.env(*prepared)["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == f"{uuid(1)}=2048M"
    assert [hold.uuid for hold in site.holds()] == [uuid(1)]
    api.refusals += [503] * 100
    assert plugin.prepare(claim) == prepared


@pytest.mark.parametrize("successor", ["on another node", "of the same name"])
def test_a_forgotten_claim_ends_though_it_has_a_successor(api, site, publish, successor):
    publish(mps())
    with Kubelet() as kubelet:
        plugin = site.start(f"--pod-resources={kubelet.pod_resources}")
        plugin.prepare(api.allocate("job", FIRST))
        if successor == "on another node":
            allocate_anew(api, "job", uuid(7).lower())
            left = []
        else:
            claim = api.allocate("job", SECOND)
            claim["metadata"]["uid"] = "newer"
            plugin.prepare(claim)
            kubelet.claims, left = {"job": "job"}, [uuid(1)]
        eventually(lambda: [hold.uuid for hold in site.holds()] == left)
        assert len(list(site.cdi_dir.iterdir())) == len(left)


def test_after_a_reboot_a_claim_only_has_to_wait_for_mpsd(api, site, publish):
    plugin, claim = site.start(), api.allocate("job", FIRST)
    error = plugin.prepare(claim)[0].error
    assert "mpsd is not running" in error and error.endswith("the kubelet will try again")
    publish(mps())
    assert site.env(*plugin.prepare(claim))


def test_a_named_resource_that_claims_cannot_have_is_a_problem(site, publish):
    offer = mps()
    together = (share._replace(daemon_gpus=(uuid(0), uuid(1))) for share in offer.devices)
    publish(offer._replace(devices=tuple(together)))
    site.start(f"--resources={SMALL}")
    site.wait_problem("daemonPerGpu: true")
    publish(offer)
    site.wait_problem("")


def test_a_driver_that_could_hand_over_no_share_does_not_start(api, site, publish):
    publish(mps())
    site.cdi_dir.touch()
    site.spawn()
    assert site.driver.finish() == 1
    assert "check --cdi-dir" in site.driver.log and not api.slices()


def test_the_device_plugin_leaves_its_devices_to_the_driver(api, node, site, publish):
    publish(mps(), whole(2))
    with Kubelet() as kubelet:
        sockets = f"--kubelet-dir={kubelet.directory}", f"--pod-resources={kubelet.pod_resources}"
        command = sys.executable, "-m", "mpsd", "device-plugin", *sockets
        greedy = node.spawn(*command)
        kubelet.wait_for({GPU: 1, SMALL: 4})
        site.start()
        site.wait_problem("`mpsd device-plugin` serves or holds it")
        assert not api.slices()
        greedy.stop()
        kubelet.wait_for({})
        node.spawn(*command, "--leave-to-dra")
        kubelet.wait_for({GPU: 1})
        eventually(lambda: published(api) == [FIRST, SECOND])


def test_with_cdi_cri_the_gpu_is_the_toolkit_s_device(api, site, publish):
    publish(mps())
    (prepared,) = site.start("--device-list-strategy=cdi-cri").prepare(api.allocate("job", FIRST))
    assert prepared.devices[0].cdi_device_ids[0] == f"nvidia.com/gpu={uuid(0)}"
    assert "NVIDIA_VISIBLE_DEVICES" not in site.env(prepared)


def test_sockets_come_back_and_the_kubelet_s_refusal_is_shown(site, publish):
    publish(mps())
    plugin = site.start("--node-name=typo")
    site.wait_problem("no node typo")
    registration = site.registry / "mpsd.local-reg.sock"
    registration.unlink()
    assert Plugin(registration, refusal="too old").info == plugin.info
    site.wait_problem("too old")
    assert "too old" in site.node.mpsd("dra", "--check").stderr


@pytest.mark.parametrize("text", [None, "", "a: [", "clusters: 3"])
def test_a_bad_kubeconfig_is_named(node, text):
    if text is not None:
        (node.base / "bad").write_text(text)
    done = node.mpsd("dra", "--kubeconfig=bad", f"--kubelet-root={node.base}")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert "--kubeconfig bad" in line


def test_without_the_extra_it_prints_slices_and_says_what_to_install(node, publish):
    publish(mps(down=[1]))
    without = "import sys; sys.modules['lightkube'] = None\n"
    without += "from mpsd.cli.main import main; sys.exit(main())"
    printing = node.spawn(sys.executable, "-c", without, "dra", "--print-slices")
    serving = node.spawn(sys.executable, "-c", without, "dra", "--kubeconfig=none")
    assert (printing.finish(), serving.finish()) == (0, 1)
    assert FIRST in printing.log and SECOND not in printing.log
    assert "pip install 'mpsd[dra]'" in serving.log
