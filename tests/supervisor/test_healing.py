"""What the supervisor does about each fault, and how soon, at the default settings."""

import itertools
import logging

import anyio
import pytest

from mpsd.control.log import LogNews
from mpsd.gpu.model import ComputeMode
from mpsd.status import State
from tests.supervisor.clock import in_virtual_time
from tests.supervisor.rig import config, open_rig, serving

SERVERS_FAIL = LogNews(6, 6, "Failed to start : no device")


@in_virtual_time
async def test_a_killed_daemon_is_restarted_at_once_without_the_driver():
    async with serving() as rig:
        rig.world.driver, calls = "hung", rig.world.driver_calls
        rig.site("train").daemon.die()
        await rig.until(lambda: not rig.ready, within_s=0.002)
        await rig.until_ready(within_s=0.05)
        assert rig.world.driver_calls == calls
        assert (rig.of("train").restarts, rig.of("serve").restarts) == (1, 0)
        assert 0 < rig.of("train").recovery_s < 0.05


@in_virtual_time
async def test_a_crash_loop_backs_off_to_the_cap_logs_once_and_leaves_the_sibling(caplog):
    async with serving() as rig:
        train = rig.site("train")
        train.fault = "crashes"
        train.daemon.die()
        await anyio.sleep(3600)
        delays = [later - sooner for sooner, later in itertools.pairwise(train.spawned_at[1:])]
        assert 0.1 <= delays[0] <= 0.12
        assert delays[:8] == sorted(delays[:8])
        assert 27 <= min(delays[10:]) < max(delays) <= 30.03  # with a look at the GPUs
        assert len(rig.site("serve").spawned_at) == 1
        assert sum(record.levelno == logging.ERROR for record in caplog.records) == 1
        train.fault = None
        await rig.until_ready(within_s=30.1)


@in_virtual_time
async def test_a_daemon_that_dies_young_waits_before_the_next():
    async with serving() as rig:
        rig.site("train").daemon.die()
        await anyio.sleep(0.5)
        rig.site("train").daemon.die()
        await anyio.sleep(0.09)
        assert rig.of("train").state is State.BACKING_OFF


@pytest.mark.parametrize("fault", ["frozen", "hung", "unreachable"])
@in_virtual_time
async def test_a_silent_daemon_without_clients_is_replaced_within_ten_seconds(fault):
    async with serving() as rig:
        old = rig.site("train").daemon
        old.fault = fault
        await rig.until(lambda: old.exited() and rig.ready, within_s=9.5)


@in_virtual_time
async def test_one_missed_probe_changes_nothing():
    async with serving() as rig:
        daemon, seen = rig.site("train").daemon, len(rig.history)
        daemon.fault = "hung"
        await anyio.sleep(4)  # into the first miss
        daemon.fault = None
        await anyio.sleep(20)
        assert all(status.ready for _, status in rig.history[seen:])
        assert not daemon.exited()


@in_virtual_time
async def test_a_stopped_daemon_with_clients_is_continued():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        daemon.fault = "frozen"
        await rig.until(lambda: daemon.fault is None and rig.ready, within_s=10)
        assert rig.of("train").pid == daemon.identity.pid


@pytest.mark.parametrize("driver", ["well", "absent"])
@in_virtual_time
async def test_a_hung_daemon_is_blocked_for_as_long_as_it_may_have_clients(driver):
    async with serving() as rig:
        daemon = rig.site("train").daemon
        client = daemon.connect()
        daemon.fault, rig.world.driver = "hung", driver
        await anyio.sleep(3600)
        assert (rig.of("train").state, rig.ready) == (State.BLOCKED, False)
        named = client if driver == "well" else daemon.server.pid
        assert str(named) in rig.of("train").reason
        rig.world.driver = "well"
        daemon.server.clients.clear()
        await rig.until(lambda: daemon.exited() and rig.ready, within_s=10)
        assert rig.world.servers == []


@in_virtual_time
async def test_a_busy_front_end_never_ends_readiness_even_across_a_crash():
    async with serving() as rig:
        rig.site("train").daemon.fault = "busy"
        seen = len(rig.history)
        await anyio.sleep(600)
        await rig.crash()
        rig.start()
        await anyio.sleep(600)
        assert all(status.ready for _, status in rig.history[seen:])
        assert "busy" in rig.of("train").reason


@in_virtual_time
async def test_raised_limits_are_set_again_and_readiness_waits_for_that():
    async with serving() as rig:
        daemon, seen = rig.site("train").daemon, len(rig.history)
        daemon.limits = (100, None, None)
        await rig.until(lambda: daemon.limits == (50, 8192, 8192) and rig.ready, within_s=5.2)
        assert not all(status.ready for _, status in rig.history[seen:])
        assert not daemon.exited()


@in_virtual_time
async def test_an_orphaned_server_is_left_to_its_clients_and_then_ended():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        client = daemon.connect()
        daemon.die()
        await anyio.sleep(3600)
        assert rig.of("train").state is State.WAITING
        assert f"pid {client}" in rig.of("train").reason
        daemon.server.clients.clear()
        await rig.until_ready(within_s=5.2)
        assert rig.world.servers == []


@in_virtual_time
async def test_a_gpu_with_an_ordinary_job_is_not_touched_until_the_job_ends():
    async with open_rig() as rig:
        rig.world.jobs[rig.world.uuids[0]] = 4242
        rig.source.write(config(train=(2, [0]), serve=(2, [2])))
        rig.start()
        await anyio.sleep(600)
        assert (rig.of("train").state, rig.of("serve").state) == (State.WAITING, State.READY)
        assert "4242" in rig.status.reason
        assert rig.world.modes[rig.world.uuids[0]] is ComputeMode.DEFAULT
        rig.world.jobs.clear()
        await rig.until_ready(within_s=5.2)


@in_virtual_time
async def test_a_wait_for_a_job_leaves_the_driver_alone_while_mig_is_applied():
    async with open_rig() as rig:
        rig.world.jobs[rig.world.uuids[0]] = 4242
        rig.source.write(config(train=(2, [0])))
        rig.start()
        await anyio.sleep(10)
        hardware, changing = rig.supervisor.hardware, [rig.world.uuids[3]]
        hardware.neighbours.partitioning = lambda: tuple(changing)
        await anyio.sleep(1)
        last = hardware.surveyed_at
        rig.world.jobs.clear()
        await anyio.sleep(600)
        assert hardware.surveyed_at == last
        changing.clear()
        await rig.until_ready(within_s=5.2)


@pytest.mark.parametrize("fault", ["crashes", "denied"])
@in_virtual_time
async def test_a_failed_first_start_leaves_the_modes_as_they_were(fault):
    async with open_rig() as rig:
        rig.site("train").fault = fault
        rig.source.write(config(train=(2, [0, 1])))
        rig.start()
        await anyio.sleep(100)
        await rig.until(rig.in_state("train", State.BACKING_OFF), within_s=1)
        assert rig.world.modes == rig.world.original_modes


@in_virtual_time
async def test_no_mode_changes_until_its_original_can_be_saved():
    async with open_rig() as rig:
        rig.world.store.full = True
        rig.source.write(config(train=(2, [0, 1])))
        rig.start()
        await anyio.sleep(100)
        assert "full" in rig.status.reason
        assert rig.world.modes == rig.world.original_modes
        rig.world.store.full = False
        await rig.until_ready(within_s=30.2)


@in_virtual_time
async def test_a_late_driver_is_waited_for_and_logged_once(caplog):
    async with open_rig() as rig:
        rig.world.driver = "absent"
        rig.source.write(config(train=(2, [0])))
        rig.start()
        await anyio.sleep(600)
        assert (rig.ready, rig.status.reason) == (False, "the driver is absent")
        assert caplog.text.count("the driver is absent") == 1
        rig.world.driver = "well"
        await rig.until_ready(within_s=30.2)


@in_virtual_time
async def test_a_mode_that_someone_reset_is_set_again():
    async with serving() as rig:
        uuid = rig.world.uuids[1]
        rig.world.modes[uuid] = ComputeMode.DEFAULT
        await rig.until(lambda: rig.world.modes[uuid] is ComputeMode.EXCLUSIVE_PROCESS, 335)
        await rig.stop()
        assert rig.world.modes[uuid] is ComputeMode.PROHIBITED


@in_virtual_time
async def test_servers_that_cannot_start_block_the_resource_until_a_client_gets_through():
    async with serving() as rig:
        train = rig.site("train")
        train.fault, train.news = "no servers", SERVERS_FAIL
        await rig.until(rig.in_state("train", State.BLOCKED), within_s=5.5)
        assert "805" in rig.status.reason
        assert "no device" in rig.status.reason

        seen = len(rig.history)  # neither a new daemon nor a new mpsd makes it better
        train.daemon.die()
        await anyio.sleep(10)
        await rig.crash()
        rig.start()
        await anyio.sleep(60)
        assert not any(status.ready for _, status in rig.history[seen:])
        train.fault = None
        await rig.until_ready(within_s=5.7)


@in_virtual_time
async def test_failures_that_are_read_while_the_last_attempt_is_listed_are_not_forgotten():
    async with serving() as rig:
        train = rig.site("train")
        train.daemon.connect()
        server = train.daemon.server
        server.clients.clear()
        train.fault, train.news = "no servers", SERVERS_FAIL
        await anyio.sleep(6)
        train.world.servers.remove(server)
        await rig.until(rig.in_state("train", State.BLOCKED), within_s=5.5)


@in_virtual_time
async def test_forged_log_lines_only_raise_a_flag_that_fades():
    async with serving() as rig:
        seen = len(rig.history)
        rig.site("train").news = SERVERS_FAIL
        await anyio.sleep(10)
        assert (rig.site("train").client_tries, rig.of("train").degraded) == (1, True)
        await anyio.sleep(60)
        assert not rig.of("train").degraded
        assert all(status.ready for _, status in rig.history[seen:])


@in_virtual_time
async def test_announcers_are_called_on_every_tick_while_the_driver_hangs():
    async with serving(tick_s=2.0) as rig:
        rig.world.driver = "hung"
        rig.supervisor.reload()
        await anyio.sleep(300)
        times = [at for at, _ in rig.history]
        assert max(later - sooner for sooner, later in itertools.pairwise(times)) < 2.01


@in_virtual_time
async def test_a_busy_front_end_does_not_make_a_hung_daemon_ready_even_across_a_crash():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        daemon.fault = "hung"
        await rig.until(rig.in_state("train", State.BLOCKED), within_s=10)
        daemon.fault, seen = "busy", len(rig.history)
        await anyio.sleep(60)
        await rig.crash()
        rig.start()
        await anyio.sleep(60)
        assert not any(status.ready for _, status in rig.history[seen:])
        daemon.fault = None
        await rig.until_ready(within_s=5.5)
        daemon.fault = "busy"  # having answered, it has the benefit of the doubt again
        await anyio.sleep(60)
        assert rig.ready


@in_virtual_time
async def test_a_job_that_took_the_gpu_during_an_outage_is_waited_for():
    async with serving() as rig:
        train = rig.site("train")
        train.fault = "denied"
        train.daemon.die()
        await anyio.sleep(60)
        rig.world.jobs[rig.world.uuids[0]], train.fault = 4242, None
        await anyio.sleep(600)
        assert (rig.of("train").state, "4242" in rig.status.reason) == (State.WAITING, True)
        rig.world.driver = "absent"
        await anyio.sleep(60)
        assert rig.of("train").state is State.WAITING
        rig.world.driver = "well"
        rig.world.jobs.clear()
        await rig.until_ready(within_s=5.2)


@pytest.mark.parametrize("driver", ["absent", "hung"])
@in_virtual_time
async def test_a_long_outage_ends_without_the_driver(driver):
    async with serving() as rig:
        train = rig.site("train")
        train.fault, rig.world.driver = "denied", driver
        train.daemon.die()
        await anyio.sleep(60)
        train.fault = None
        await rig.until_ready(within_s=35.2)


@in_virtual_time
async def test_an_orphan_that_was_just_ended_is_not_taken_for_a_job():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        daemon.server.clients.clear()
        await rig.crash()
        daemon.die()
        seen = len(rig.history)
        rig.start()
        await rig.until_ready(within_s=0.2)
        assert not any("in use by" in status.reason for _, status in rig.history[seen:])


@in_virtual_time
async def test_a_dead_daemon_is_not_ready_even_before_its_task_has_run():
    async with serving() as rig:
        rig.site("train").daemon.die()
        rig.supervisor.changed(urgent=True)
        assert (rig.ready, rig.of("train").state) == (False, State.STARTING)
