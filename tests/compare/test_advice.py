import pytest

from mpsd.compare.advice import Objective, advise
from mpsd.compare.results import Result, Setup, Spread
from mpsd.config.reader import read_config


def result(copies, threads, value, noise=0.01, rounds=5, **more):
    spread = Spread(value, value * (1 - noise), value * (1 + noise))
    return Result(Setup(copies, threads), rounds, throughput=spread, p99_ms=spread, **more)


def config_of(advice):
    return read_config(advice.config.encode(), "advice")


def test_the_h200s_small_clients_get_mps_at_25_percent():
    rows = [(1, None, 1293), (8, None, 1116), (8, 12, 4551), (8, 25, 4884), (8, 100, 4009)]
    advice = advise([result(*row) for row in rows], Objective.THROUGHPUT)
    assert (
        advice.text == "Best throughput: 8 copies, MPS at 25 %, 4.38 times as good as time-slicing."
    )
    (entry,) = config_of(advice).mps.entries
    assert (entry.replicas, entry.active_thread_percentage, entry.memory_limit) == (8, 25, None)


def test_beside_the_h200s_heavy_neighbour_only_a_cap_beats_time_slicing():
    sliced, uncapped, capped = result(1, None, 3.28), result(1, 100, 20.13), result(1, 50, 1.23)
    without = advise([sliced, uncapped], Objective.LATENCY, neighbours=1)
    assert config_of(without).time_slicing.entries[0].replicas == 2
    assert advise([sliced, uncapped, capped], Objective.LATENCY, neighbours=1).winner == Setup(
        1, 50
    )


def test_latency_is_judged_at_the_most_copies_that_worked():
    results = [result(1, None, 1), result(4, None, 7), result(4, 25, 2)]
    results.append(Result(Setup(8), failure="out of memory"))
    assert advise(results, Objective.LATENCY).winner == Setup(4, 25)


@pytest.mark.parametrize(("value", "noise"), [(115, 0.1), (102, 0.001)])
def test_ranges_that_overlap_and_a_tiny_gain_are_noise(value, noise):
    advice = advise(
        [result(4, None, 100, noise), result(4, 25, value, noise)], Objective.THROUGHPUT
    )
    assert "within the noise" in advice.text
    assert (advice.winner, advice.config) == (None, "")


def test_of_equals_the_simplest_wins_and_the_others_are_named():
    results = [result(1, None, 50), result(4, None, 100), result(4, 25, 101), result(8, 12, 101)]
    advice = advise(results, Objective.THROUGHPUT)
    assert advice.winner == Setup(4)
    assert advice.text.endswith("noise: 4 copies, MPS at 25 %; 8 copies, MPS at 12 %.")


def test_a_command_that_fills_the_gpu_is_told_not_to_share():
    advice = advise([result(1, None, 100), result(4, 25, 90)], Objective.THROUGHPUT)
    assert ("gains nothing" in advice.text, advice.config) == (True, "")


def test_too_few_rounds_or_setups_give_no_verdict():
    few = [result(4, None, 1, rounds=2), result(4, 25, 9, rounds=2)]
    alone = [result(4, None, 1), Result(Setup(4, 25), failure="crashed")]
    for results in (few, alone, []):
        assert advise(results, Objective.THROUGHPUT).text.startswith("No verdict")


def test_the_config_does_not_cap_memory_below_what_a_copy_took():
    results = [result(4, None, 1), result(4, 25, 2, peak_memory_mib=Spread(900, 900, 4097))]
    advice = advise(results, Objective.THROUGHPUT, gpu_memory_mib=16384)
    assert config_of(advice).mps.entries[0].memory_limit.text == "none"


@pytest.mark.parametrize("threads", [None, 25])
def test_a_slice_needs_standalone_only_under_mps(threads):
    results = [result(1, None, 1), result(4, threads, 9)]
    advice = advise(results, Objective.THROUGHPUT, resource="nvidia.com/mig-1g.5gb")
    assert ("--standalone" in advice.config) == bool(threads)
    assert bool(threads) == (not config_of(advice).for_stock_plugin("mixed"))


def test_seconds_are_not_ranked_against_milliseconds():
    silent = result(4, 50, 1)._replace(p99_ms=None, slowest_seconds=Spread(1, 1, 1))
    advice = advise([result(4, None, 30), result(4, 25, 9), silent], Objective.LATENCY)
    assert advice.winner == Setup(4, 25)
