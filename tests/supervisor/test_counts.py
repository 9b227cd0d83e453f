"""Which GPUs a count of `devices` has, as it grows and shrinks under jobs."""

from itertools import permutations

import anyio
import pytest

from mpsd.status import State
from tests.supervisor.clock import in_virtual_time
from tests.supervisor.rig import config, open_rig


def per_gpu(**resources):
    return config(**resources).replace("{mps: {", "{mps: {daemonPerGpu: true, ")


def serving(rig, name):
    return {
        daemon.limits.gpus[0].index
        for daemon in rig.status.daemons
        if daemon.resource == f"nvidia.com/{name}" and daemon.state is State.READY
    }


async def with_a_job_on_each(rig, text):
    rig.source.write(text)
    if rig.supervisor is None:
        rig.start()
    await anyio.sleep(10)
    for daemon in rig.status.daemons:
        rig.world.site(daemon.key).daemon.connect()
    await anyio.sleep(10)


@pytest.mark.parametrize("counts", list(permutations([1, 3, 6])))
@in_virtual_time
async def test_a_count_moves_no_more_gpus_than_it_must_and_none_unasked(counts):
    async with open_rig(standalone=True) as rig:
        before = set()
        for count in counts:
            await with_a_job_on_each(rig, per_gpu(a=(2, count)))
            now = serving(rig, "a")
            assert len(now) == count and (now < before or now > before)
            rig.supervisor.reload()
            await anyio.sleep(10)
            assert serving(rig, "a") == now
            await rig.detach()
            rig.start()
            await anyio.sleep(10)
            assert serving(rig, "a") == now
            before = now


@pytest.mark.parametrize(("a", "b"), [(0, 1), (4, 5), (5, 0)])
@in_virtual_time
async def test_a_count_that_grows_takes_time_sliced_gpus_before_a_neighbours(a, b):
    async with open_rig(standalone=True) as rig:
        others = [index for index in range(len(rig.world.uuids)) if index not in (a, b)]
        sliced = f"timeSlicing: {{resources: [{{name: gpu, replicas: 2, devices: {others}}}]}}, "
        text = per_gpu(a=(2, [a]), b=(2, [b]))
        await with_a_job_on_each(rig, text.replace("{mps:", f"{{{sliced}mps:"))
        await with_a_job_on_each(rig, per_gpu(a=(2, 3), b=(2, 3)))
        assert (serving(rig, "a"), serving(rig, "b")) == ({a, *others[:2]}, {b, *others[2:]})


@in_virtual_time
async def test_a_count_that_shrinks_gives_up_the_gpu_that_it_only_waits_for():
    async with open_rig(standalone=True) as rig:
        await with_a_job_on_each(rig, per_gpu(a=(2, [1])))
        rig.world.jobs[rig.world.uuids[0]] = 4242
        for count in (2, 1):
            rig.source.write(per_gpu(a=(2, count)))
            await anyio.sleep(10)
            assert serving(rig, "a") == {1}
