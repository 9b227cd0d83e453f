"""Reloads, drains, adoption and stops."""

from math import inf

import anyio
import pytest

from mpsd.control.cuda import SERVER_NOT_READY, CudaResult
from mpsd.control.log import LogNews
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.model import ComputeMode
from mpsd.status import Phase, ReloadResult, State
from mpsd.supervisor.state import SavedState
from tests.supervisor.clock import in_virtual_time
from tests.supervisor.rig import BROKEN, config, open_rig, serving

SERVE = (4, [2, 3])


def pids(rig):
    return [daemon.identity.pid for daemon in rig.world.live()]


@pytest.mark.parametrize(
    ("text", "result"),
    [
        (config(train=(2, [0, 1]), serve=SERVE) + " # again", ReloadResult.UNCHANGED),
        (config(train=(8, [0, 1]), serve=SERVE), ReloadResult.APPLIED),
        (BROKEN, ReloadResult.REFUSED),
        (config(train=(2, [0, 9]), serve=SERVE), ReloadResult.REFUSED),
    ],
)
@in_virtual_time
async def test_a_reload_that_needs_no_new_daemon_keeps_every_pid_and_readiness(text, result):
    async with serving() as rig:
        before, seen = pids(rig), len(rig.history)
        rig.source.write(text)
        await anyio.sleep(10)
        assert (pids(rig), rig.status.last_reload.result) == (before, result)
        assert all(status.ready for _, status in rig.history[seen:])
        in_force = rig.status.config_digest == rig.source.draft.digest
        assert in_force == (result is not ReloadResult.REFUSED)


@in_virtual_time
async def test_new_limits_reach_a_live_server_and_the_old_clients_are_named():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        old = daemon.connect()
        rig.source.write(config(train=(8, [0, 1]), serve=SERVE))
        await anyio.sleep(1)
        new = daemon.connect()
        await anyio.sleep(6)
        assert daemon.server.limits == (12, 2048, 2048)
        marks = {client.pid: client.old_limits for client in rig.of("train").clients}
        assert marks == {old: True, new: False}
        assert rig.of("train").earlier_limits.replicas == 2


@in_virtual_time
async def test_a_config_is_not_in_force_until_its_limits_are():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.fault = "busy"
        rig.source.write(config(train=(8, [0, 1]), serve=SERVE))
        await anyio.sleep(60)
        assert (rig.ready, rig.status.config_digest) == (True, "")
        daemon.fault = None
        await rig.until(lambda: rig.status.config_digest == rig.source.draft.digest, 5.5)


@in_virtual_time
async def test_a_file_that_is_empty_for_a_moment_is_not_off():
    async with serving() as rig:
        before, text = pids(rig), rig.source.draft.text
        for _ in range(5):
            rig.source.write("")
            await anyio.sleep(0.9)
        rig.source.write(text)
        await anyio.sleep(10)
        assert pids(rig) == before


@in_virtual_time
async def test_without_watching_only_a_request_reloads():
    async with serving(watch=False) as rig:
        rig.source.write(config(train=(8, [0, 1]), serve=SERVE))
        await anyio.sleep(1000)
        assert rig.of("train").limits.replicas == 2
        rig.supervisor.reload()
        await anyio.sleep(0.1)
        assert rig.of("train").limits.replicas == 8


@in_virtual_time
async def test_a_renamed_resource_waits_for_the_old_ones_clients():
    async with serving() as rig:
        old = rig.site("train").daemon
        client = old.connect()
        rig.source.write(config(learn=(2, [0, 1]), serve=SERVE))
        await anyio.sleep(86400 / 24)
        assert (rig.of("train").state, rig.of("learn").state) == (State.DRAINING, State.WAITING)
        assert f"pid {client}" in rig.of("train").reason
        assert "still with nvidia.com/train" in rig.of("learn").reason
        old.server.clients.clear()
        await rig.until_ready(within_s=5.3)
        assert (rig.of("train"), old.exited(), rig.of("serve").restarts) == (None, True, 0)
        await rig.stop()
        assert rig.world.modes == rig.world.original_modes


@in_virtual_time
async def test_reverting_the_config_cancels_the_drain():
    async with serving() as rig:
        before, text = pids(rig), rig.source.draft.text
        rig.site("train").daemon.connect()
        rig.source.write(config(train=(2, [0]), serve=SERVE))
        await rig.until(rig.in_state("train", State.DRAINING), within_s=1.2)
        assert not rig.ready
        rig.source.write(text)
        await rig.until_ready()
        assert pids(rig) == before


@in_virtual_time
async def test_a_drain_timeout_terminates_the_clients_and_not_before():
    async with serving(drain_timeout_s=60) as rig:
        rig.site("train").daemon.connect()
        rig.source.write(config(serve=SERVE))
        await anyio.sleep(60)
        assert rig.ready  # every planned daemon is
        rig.world.may_end_jobs = True
        await rig.until(lambda: rig.of("train") is None, within_s=1.3)


@pytest.mark.parametrize(("takes_s", "within_s"), [(12, 15), (inf, 60)])
@in_virtual_time
async def test_a_slow_or_hung_trial_client_holds_up_no_drain(takes_s, within_s):
    async with serving(drain_timeout_s=60) as rig:
        site = rig.site("serve")
        rig.source.write(config(serve=(4, [2])))
        await anyio.sleep(3)
        site.daemon.connect()
        read = site.daemon.read

        async def read_as_on_535(spec):
            return (await read(spec))._replace(status_unknown=True)

        async def try_client(_server):
            await anyio.sleep(takes_s)
            return CudaResult(SERVER_NOT_READY)

        rig.source.write(config(train=(2, [0])))
        await anyio.sleep(2)
        site.daemon.read, site.try_client = read_as_on_535, try_client
        site.news, rig.world.may_end_jobs = LogNews(fault=True), True
        await rig.until(lambda: rig.of("serve") is None, within_s=within_s)


@in_virtual_time
async def test_two_resources_can_swap_their_gpus():
    async with serving() as rig:
        rig.source.write(config(train=(2, [2, 3]), serve=(4, [0, 1])))
        await anyio.sleep(2)
        assert rig.ready
        assert rig.site("serve").daemon.spec.uuids == tuple(rig.world.uuids[:2])


@in_virtual_time
async def test_off_drains_restores_and_exits():
    async with serving() as rig:
        rig.source.write("")
        await rig.until(lambda: rig.ending, within_s=1.3)
        assert (rig.ending, rig.status.phase, rig.ready) == (Phase.IDLE, Phase.IDLE, True)
        assert (pids(rig), rig.world.modes) == ([], rig.world.original_modes)


@in_virtual_time
async def test_off_stays_ready_without_the_driver_but_on_does_not():
    async with open_rig(exit_when_idle=False) as rig:
        rig.world.driver = "absent"
        rig.start()
        await anyio.sleep(1000)
        assert (rig.ready, rig.world.driver_calls) == (True, 0)
        rig.source.write(config(train=(2, [0])))
        await anyio.sleep(1)
        assert not rig.ready


@in_virtual_time
async def test_a_first_config_that_is_refused_ends_the_run():
    async with open_rig() as rig:
        rig.source.write(config(train=(2, [9])))
        rig.start()
        await anyio.sleep(1)
        assert isinstance(rig.ending, ConfigError)
        assert rig.world.modes == rig.world.original_modes


@pytest.mark.parametrize("end", ["crash", "detach"])
@pytest.mark.parametrize("meanwhile", ["nothing", "broken config", "hung driver"])
@in_virtual_time
async def test_the_next_supervisor_adopts_without_a_moment_of_unreadiness(end, meanwhile):
    async with serving() as rig:
        before, seen = pids(rig), len(rig.history)
        await getattr(rig, end)()
        if meanwhile == "broken config":
            rig.source.write(BROKEN)
        rig.world.driver = "hung" if meanwhile == "hung driver" else "well"
        rig.start()
        await rig.until_ready(within_s=0.1)
        assert pids(rig) == before
        assert all(status.ready for _, status in rig.history[seen:])
        rig.world.driver = "well"
        await rig.stop()
        assert rig.world.modes == rig.world.original_modes


@in_virtual_time
async def test_with_the_state_lost_daemons_are_adopted_and_modes_go_back_to_default():
    async with serving() as rig:
        before = pids(rig)
        await rig.crash()
        rig.world.store.state = SavedState()
        rig.start()
        await rig.until_ready()
        assert pids(rig) == before
        await rig.stop()
        assert set(rig.world.modes.values()) == {ComputeMode.DEFAULT}


@in_virtual_time
async def test_a_daemon_of_an_older_driver_is_replaced_once_it_has_no_clients():
    async with serving() as rig:
        busy, idle = rig.site("train").daemon, rig.site("serve").daemon
        busy.connect()
        await rig.detach()
        rig.world.node = rig.world.node._replace(driver_version="580.1")
        rig.start()
        await anyio.sleep(60)
        assert (busy.exited(), idle.exited(), rig.ready) == (False, True, True)
        busy.server.clients.clear()
        await anyio.sleep(6)
        assert (busy.exited(), rig.ready) == (True, True)


@pytest.mark.parametrize("after_ms", range(0, 72, 3))
@in_virtual_time
async def test_a_crash_at_any_moment_of_the_start_loses_no_mode(after_ms):
    async with open_rig() as rig:
        rig.source.write(config(train=(2, [0, 1])))
        rig.start()
        await anyio.sleep(after_ms / 1000)
        await rig.crash()
        rig.start()
        await rig.until_ready()
        assert len(pids(rig)) == 1
        await rig.stop()
        assert rig.world.modes == rig.world.original_modes


@pytest.mark.parametrize("fault", [None, "hung", "busy", "frozen"])
@in_virtual_time
async def test_a_stop_gives_clients_half_the_timeout_and_ends_within_it(fault):
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        daemon.fault = fault
        began = anyio.current_time()
        await rig.stop()
        assert 10 <= anyio.current_time() - began <= 20
        assert not any(status.ready for at, status in rig.history if at > began)
        assert (rig.ending, pids(rig), rig.world.servers) == (Phase.STOPPED, [], [])
        assert rig.world.modes == rig.world.original_modes


@in_virtual_time
async def test_a_stop_that_cannot_restore_the_modes_says_so_and_a_second_finishes():
    async with serving() as rig:
        rig.world.driver, began = "hung", anyio.current_time()
        await rig.stop()
        assert anyio.current_time() - began <= 20.01
        assert isinstance(rig.ending, HostError)
        assert "mpsd stop" in str(rig.ending)
        rig.world.driver = "well"
        rig.start()
        await rig.stop()
        assert (rig.ending, rig.world.modes) == (Phase.STOPPED, rig.world.original_modes)


@in_virtual_time
async def test_keeping_the_modes_changes_none():
    async with serving(exclusive=False) as rig:
        assert rig.world.modes == rig.world.original_modes
        await rig.crash()
        rig.settings = rig.settings._replace(exclusive=True)  # as `mpsd stop` has it by default
        rig.start()
        await rig.stop()
        assert rig.world.modes == rig.world.original_modes


@in_virtual_time
async def test_resources_that_start_together_share_their_driver_calls():
    async with open_rig() as rig:
        rig.source.write(config(**{f"r{gpu}": (2, [gpu]) for gpu in range(6)}))
        rig.start()
        await rig.until_ready()
        assert rig.world.driver_calls == 2


@in_virtual_time
async def test_the_last_config_is_not_in_force_once_a_daemon_has_left_it():
    async with serving() as rig:
        before = rig.status.config_digest
        rig.site("serve").daemon.fault = "busy"
        rig.source.write(config(train=(8, [0, 1]), serve=(8, [2, 3])))
        await anyio.sleep(10)
        assert rig.of("train").limits.replicas == 8
        assert rig.status.config_digest not in (before, rig.source.draft.digest)


@in_virtual_time
async def test_a_drain_to_off_goes_on_after_a_crash_under_a_broken_config():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        rig.source.write("")
        await anyio.sleep(10)
        await rig.crash()
        rig.source.write(BROKEN)
        rig.start()
        await anyio.sleep(10)
        assert rig.of("train").state is State.DRAINING
        daemon.server.clients.clear()
        await rig.until(lambda: rig.ending, within_s=6)
        assert (pids(rig), rig.world.modes) == ([], rig.world.original_modes)


@in_virtual_time
async def test_a_stop_that_left_something_behind_is_not_taken_for_a_plan_of_off():
    async with serving() as rig:
        rig.world.driver = "hung"
        await rig.stop()
        assert (rig.world.store.state.is_empty, rig.world.store.state.config_digest) == (False, "")


@in_virtual_time
async def test_a_live_daemon_is_adopted_at_once_though_its_sibling_died_and_the_driver_hangs():
    async with serving() as rig:
        await rig.crash()
        rig.site("train").daemon.die()
        rig.world.driver = "hung"
        rig.start()
        await rig.until(rig.in_state("serve", State.READY), within_s=0.1)


@in_virtual_time
async def test_a_stop_terminates_its_clients_though_the_front_end_is_busy_for_a_moment():
    async with serving() as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        server = daemon.server
        await anyio.sleep(6)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(rig.stop)
            await anyio.sleep(9.9)
            daemon.fault = "busy"
            await anyio.sleep(0.5)
            daemon.fault = None
        assert server.clients == []


@in_virtual_time
async def test_a_count_keeps_its_gpus_whatever_becomes_of_the_other_entries():
    async with open_rig() as rig:
        rig.source.write(config(first=(2, 2), kept=(2, 2), last=(2, 2)))
        rig.start()
        await rig.until_ready()
        daemon = rig.site("kept").daemon
        daemon.connect()
        everyone_else = len(rig.world.uuids) - 2
        for entries in (
            {"kept": (2, 2), "last": (2, 2)},
            {"kept": (2, 3)},  # a drain, which the next one cancels
            {"new": (2, everyone_else), "kept": (2, 2)},
            {"renamed": (2, everyone_else), "kept": (4, 2)},
        ):
            rig.source.write(config(**entries))
            await anyio.sleep(10)
            assert rig.ready == (entries["kept"][1] == 2)
        assert not daemon.exited()


@in_virtual_time
async def test_restarts_do_not_put_off_the_drain_timeout():
    async with serving(drain_timeout_s=100) as rig:
        daemon = rig.site("train").daemon
        daemon.connect()
        rig.source.write(config(serve=(4, [2, 3])))
        for _ in range(3):
            await anyio.sleep(30)
            await rig.crash()
            rig.start()
        rig.world.may_end_jobs = True
        assert await rig.until(daemon.exited, within_s=13) > 9
