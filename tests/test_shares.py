import re
from pathlib import Path

import pytest

from mpsd.cli.offers_view import offers_json
from mpsd.root.layout import Layout
from mpsd.shares import client_setup, narrowed
from mpsd.spec import Priority
from tests.configs import entry, gpus_of, mps, plan, refusal, sliced, tiered

MEMORY = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
VISIBLE = "CUDA_VISIBLE_DEVICES"
UUIDS = [gpu.uuid for gpu in gpus_of("2xt4")]


def offers(text, gpus="2xt4"):
    return plan(text, gpus, standalone=True, mig_strategy="mixed").offers


def last_share(text, gpus="2xt4"):
    return offers(text, gpus)[-1].devices[-1]


def setup(share, inside=None, driver="580.178.04"):
    return client_setup(share, root="/r", driver_version=driver, inside=inside)


SMALL = last_share(mps(tiered()))
PIPES = f"devices/{UUIDS[1][:12]}/pipe"


def test_a_tiers_client_on_the_host():
    assert setup(SMALL, driver="550.1") == (
        {
            "CUDA_MPS_PIPE_DIRECTORY": f"/r/{PIPES}",
            VISIBLE: UUIDS[1],
            "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "20",
            MEMORY: f"{UUIDS[1]}=3072M",
            "CUDA_MPS_CLIENT_PRIORITY": "1",
        },
        (),
    )


@pytest.mark.parametrize(("driver", "has_shm"), [("575.1", True), ("", True), ("580.1", False)])
def test_a_container_gets_its_daemons_pipes_and_shm_only_before_580(driver, has_shm):
    env, mounts = setup(SMALL, "/mps/", driver)
    assert env == setup(SMALL).env | {"CUDA_MPS_PIPE_DIRECTORY": f"/mps/{PIPES}"}
    assert mounts == ((f"/r/{PIPES}", f"/mps/{PIPES}"), *[("/r/shm", "/dev/shm")] * has_shm)


def test_a_client_that_may_pick_among_gpus_gets_no_memory_variable():
    share = last_share(mps())
    assert setup(share).env[VISIBLE] == ",".join(UUIDS)
    assert setup(share, "/mps").env[VISIBLE] == UUIDS[1]
    assert MEMORY not in setup(share).env | setup(share, "/mps").env
    assert setup(narrowed(share, 10, share.memory_limit_mib, None)).env[VISIBLE] == ",".join(UUIDS)


def test_less_memory_ties_the_client_to_the_gpu_that_the_variable_names():
    env = setup(narrowed(last_share(mps()), None, 1024, None)).env
    assert (env[VISIBLE], env[MEMORY]) == (UUIDS[1], f"{UUIDS[1]}=1024M")


def test_a_slice_gets_a_memory_variable_only_below_its_daemons_limit():
    large, small = (o.devices[0] for o in offers(mps(tiered(name="mig-7g.40gb")), "a100:7g.40gb"))
    assert MEMORY not in setup(large).env
    assert setup(small).env[MEMORY] == f"{small.uuid}={small.memory_limit_mib}M"


@pytest.mark.parametrize("text", ["", sliced()])
def test_a_device_without_mps_is_picked_and_kept_from_the_default_daemon(text):
    on_host = {VISIBLE: UUIDS[1], "CUDA_MPS_PIPE_DIRECTORY": "/dev/null"}
    assert setup(last_share(text)) == (on_host, ())
    assert setup(last_share(text), "/mps", "550.1") == ({}, ())


def test_before_volta_no_limit_is_written():
    assert set(setup(last_share(mps(), "p100")).env) == {"CUDA_MPS_PIPE_DIRECTORY", VISIBLE}


def test_asking_for_less():
    assert narrowed(SMALL, None, None, None) == narrowed(SMALL, 20, 3072, Priority.LOW) == SMALL
    unlimited = last_share(mps(entry(pinnedDeviceMemoryLimit="none")))
    less = narrowed(unlimited, 5, 9000, Priority.LOW)
    assert (less.active_thread_percentage, less.memory_limit_mib, less.priority) == (5, 9000, "low")
    assert less.threads_by_variable


@pytest.mark.parametrize(
    ("share", "asked", "said"),
    [
        (SMALL, {"threads": 21}, "21 % of threads is more than the share's 20"),
        (SMALL, {"memory_mib": 3073}, "3073 MiB of memory is more than the share's 3072"),
        (SMALL, {"memory_mib": 0}, "ask for 1 or more"),
        (SMALL, {"priority": Priority.NORMAL}, "has low priority"),
        (last_share(mps(), "p100"), {"threads": 5}, "before Volta"),
        (last_share(""), {"memory_mib": 5}, "not under MPS"),
        (last_share(""), {"priority": Priority.LOW}, "only MPS"),
    ],
)
def test_asking_for_more_is_refused(share, asked, said):
    assert said in refusal(narrowed, share, **asked)


def test_names_suit_cdi_and_are_unique():
    text = mps(entry(rename="a-1", devices=[0]), entry(name="mig-3g.20gb", rename="a"))
    names = [o.name_of(s) for o in offers(text, "t4,a100:2x3g.20gb,t4") for s in o.devices]
    assert names == ["a-1-0", "a-1.0", "a-1.1", "gpu-2"]
    assert all(re.fullmatch(r"[a-z0-9][\w.-]*[a-z0-9]", name) for name in names)


def test_json():
    large, small, whole = offers(mps(tiered(devices=[0])))
    down = large._replace(devices=(large.devices[0]._replace(healthy=False),))
    first, second, third = offers_json([down, small, whole], "/r")
    assert first["devices"][0]["healthy"] is False
    assert (second["resource"], second["kind"], third["kind"]) == (small.resource, "mps", "whole")
    mine = {"uuid": UUIDS[0], "replicas": 4, "active_thread_percentage": 20, "priority": "low"}
    mine |= {"memory_limit_mib": 3072, "pipe_dir": f"/r/devices/{UUIDS[0][:12]}/pipe"}
    assert second["devices"][0].items() >= (mine | {"memory_held_by": "variable"}).items()
    assert "healthy" not in second["devices"][0]
    assert {key for key in mine if third["devices"][0][key] is not None} == {"uuid", "replicas"}


def test_a_container_mounts_the_directories_that_the_supervisor_prepares():
    share, layout = last_share(mps()), Layout(Path("/r"))
    mounted = [Path(mount.host) for mount in setup(share, "/mps", "550").mounts]
    assert mounted == [layout.of(share.daemon).pipe_dir, layout.shm]
