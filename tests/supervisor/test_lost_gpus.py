"""A hardware fault is never read as a change of config, nor the other way round."""

import anyio

from mpsd.status import ReloadResult, State
from tests.supervisor.clock import in_virtual_time
from tests.supervisor.rig import config, open_rig, serving

SERVE = (4, [2, 3])


async def start_short(rig):
    """Have "train" replaced while its GPU 0 is lost, and give the successor a client."""
    rig.world.lost.add(rig.world.uuids[0])
    rig.supervisor.reload()
    await anyio.sleep(10)
    rig.site("train").daemon.die()
    await anyio.sleep(2)
    short = rig.site("train").daemon
    assert short.spec.uuids == (rig.world.uuids[1],)
    short.connect()
    return short


@in_virtual_time
async def test_a_lost_gpu_degrades_its_daemon_and_is_never_planned_away():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        rig.world.lost.add(rig.world.uuids[0])
        rig.supervisor.reload()
        await anyio.sleep(600)
        assert (rig.ready, rig.of("train").pid) == (True, daemon.identity.pid)
        assert (rig.of("train").degraded, rig.of("serve").degraded) == (True, False)

        daemon.die()  # its successor does without the GPU, and takes it back once nobody minds
        await anyio.sleep(2)
        short = rig.site("train").daemon
        assert short.spec.uuids == (rig.world.uuids[1],)
        short.connect()
        rig.world.lost.clear()
        await anyio.sleep(600)
        assert (rig.ready, short.exited()) == (True, False)
        short.server.clients.clear()
        await anyio.sleep(6)
        assert rig.site("train").daemon.spec.uuids == tuple(rig.world.uuids[:2])


@in_virtual_time
async def test_a_daemon_whose_gpus_are_all_lost_is_blocked_without_a_reload():
    async with serving() as rig:
        rig.world.lost.update(rig.world.uuids[:2])
        await rig.until(rig.in_state("train", State.BLOCKED), within_s=335)
        rig.world.lost.clear()
        await rig.until_ready(within_s=26)


@in_virtual_time
async def test_a_gpu_that_is_back_but_not_yet_served_is_named():
    async with serving() as rig:
        await start_short(rig)
        rig.world.lost.clear()
        await anyio.sleep(60)
        assert "started without GPU 0" in rig.of("train").degraded_reason


@in_virtual_time
async def test_a_gpu_added_by_the_config_is_not_taken_for_one_that_came_back():
    async with serving() as rig:
        await start_short(rig)
        rig.source.write(config(train=(2, [0, 1, 4]), serve=SERVE))
        await anyio.sleep(60)
        assert (rig.of("train").state, rig.ready) == (State.DRAINING, False)


@in_virtual_time
async def test_a_gpu_that_a_daemon_started_without_can_go_to_another_resource():
    async with serving() as rig:
        short = await start_short(rig)
        rig.world.lost.clear()
        rig.source.write(config(train=(2, [1]), serve=SERVE, other=(2, [0])))
        await anyio.sleep(10)
        assert (rig.ready, rig.of("other").state, short.exited()) == (True, State.READY, False)


@in_virtual_time
async def test_a_config_that_names_an_unreachable_gpu_is_not_refused():
    async with open_rig() as rig:
        rig.world.lost.add(rig.world.uuids[1])
        rig.source.write(config(train=(2, [0, 1])))
        rig.start()
        await anyio.sleep(600)
        assert (rig.ending, rig.status.last_reload.result) == (None, ReloadResult.FAILED)
        assert rig.status.reason.startswith(f"{rig.world.uuids[1]} is lost")
        rig.world.lost.clear()
        await rig.until_ready(within_s=30.2)


@in_virtual_time
async def test_an_orphan_beside_a_lost_gpu_is_left_alone_with_a_way_out():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        daemon.server.clients.clear()
        rig.world.lost.add(rig.world.uuids[0])
        daemon.die()
        await anyio.sleep(60)
        assert f"`kill {daemon.server.pid}`" in rig.of("train").reason


@in_virtual_time
async def test_a_restart_of_mpsd_does_not_take_a_lost_gpu_for_one_that_came_back():
    async with serving() as rig:
        short = await start_short(rig)
        short.server.clients.clear()
        await rig.detach()
        rig.start()
        await anyio.sleep(60)
        assert (short.exited(), rig.ready) == (False, True)


@in_virtual_time
async def test_an_unreachable_gpu_does_not_excuse_a_config_that_is_wrong_anyway():
    async with open_rig(exit_when_idle=False) as rig:
        rig.world.lost.add(rig.world.uuids[5])
        rig.start()
        await rig.until_ready()
        rig.source.write(config(train=(100, [0])))
        await anyio.sleep(10)
        assert (rig.ready, rig.status.last_reload.result) == (True, ReloadResult.REFUSED)


@in_virtual_time
async def test_a_gpu_that_arrived_while_mpsd_was_away_can_be_configured():
    async with open_rig() as rig:
        rig.world.lost.add(rig.world.uuids[5])
        rig.source.write(config(serve=SERVE))
        rig.start()
        await rig.until_ready()
        await rig.detach()
        rig.world.lost.clear()
        rig.source.write(config(serve=SERVE, train=(2, [5])))
        rig.start()
        await rig.until(rig.in_state("train", State.READY), within_s=1)
        assert rig.of("serve").restarts == 0


@in_virtual_time
async def test_a_count_keeps_its_gpus_when_an_earlier_one_turns_up():
    async with open_rig(drain_timeout_s=1) as rig:
        rig.world.lost.add(rig.world.uuids[0])
        rig.source.write(config(train=(2, 1)))
        rig.start()
        await rig.until_ready()
        daemon = rig.site("train").daemon
        daemon.connect()
        rig.world.lost.clear()
        rig.supervisor.reload()
        await anyio.sleep(10)
        await rig.detach()
        rig.start()
        await anyio.sleep(600)
        assert (rig.ready, daemon.exited()) == (True, False)
