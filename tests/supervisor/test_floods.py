"""Requests and failures that come faster than they can be dealt with."""

from itertools import count

import anyio
import pytest

from mpsd.errors import HostError
from mpsd.status import ReloadResult
from tests.supervisor.clock import in_virtual_time
from tests.supervisor.rig import BROKEN, config, open_rig, serving

SERVE = (4, [2, 3])


@pytest.mark.parametrize(
    ("gpus", "edits", "within_s"), [([0, 1], False, 0.1), ([0, 1], True, 0.1), ([0], False, 1.5)]
)
@in_virtual_time
async def test_a_reload_ends_under_any_stream_of_requests(gpus, edits, within_s):
    async with serving() as rig:
        for number in range(int(within_s / 0.005)):
            if edits or not number:
                rig.source.write(config(train=(8, gpus), serve=SERVE) + f" # {number}")
            rig.supervisor.reload()
            await anyio.sleep(0.005)
        assert rig.of("train").limits.replicas == 8


@pytest.mark.parametrize("kind", ["mps", "timeSlicing"])
@in_virtual_time
async def test_a_slow_driver_gets_its_time_under_a_stream_of_edits(kind):
    async with open_rig(standalone=True, always_survey=True, exit_when_idle=False) as rig:
        rig.source.write(config(train=(2, [0, 1])).replace("mps", kind))
        rig.start()
        await rig.until_ready()
        survey = rig.world.survey

        async def slow():
            await anyio.sleep(2)
            return await survey()

        rig.world.survey = slow
        text = config(train=(8, [0, 1])).replace("mps", kind)
        for number in range(60):
            rig.source.write(f"{text} # {number}")
            await anyio.sleep(0.1)
        assert rig.status.offers[0].devices[0].replicas == 8


@pytest.mark.parametrize(
    ("text", "result"),
    [
        (config(train=(4, [0, 1]), serve=SERVE), ReloadResult.APPLIED),
        (BROKEN, ReloadResult.REFUSED),
    ],
)
@in_virtual_time
async def test_a_hung_driver_call_holds_no_newer_config_back(text, result):
    async with serving() as rig:
        rig.world.driver = "hung"
        rig.source.write(config(train=(8, [0, 1]), serve=SERVE))
        await anyio.sleep(1)
        rig.world.driver = "well"
        rig.source.write(text)
        await anyio.sleep(0.2)
        last = rig.status.last_reload
        assert (last.digest, last.result) == (rig.source.draft.digest, result)


@in_virtual_time
async def test_a_service_that_fails_every_other_time_floods_no_log(caplog):
    async with serving() as rig:
        calls, update = count(), rig.update

        def flapping(snapshot):
            if next(calls) % 2 == 0:
                raise HostError("no descriptor")
            update(snapshot)

        rig.update = flapping
        await anyio.sleep(10)
        assert 0 < caplog.text.count("no descriptor") <= 20
        rig.update = update
        await rig.until(lambda: not rig.status.notes, within_s=2)
