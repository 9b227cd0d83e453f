from mpsd.compare.results import Copy, Setup, percentile, setups_for, summarize, timings_in


def test_timed_copies_count_requests_over_the_slowest_copys_time():
    first = [Copy(1.0, 300, range(1, 101)), Copy(2.0, 500, range(101, 201))]
    second = [Copy(4.0, None, [7.0] * 100), Copy(3.0, 400, [7.0] * 100)]
    result = summarize(Setup(2), [first, second])
    assert result.throughput == (75, 50, 100)
    assert result.copy_seconds == (2.5, 1, 4)
    assert result.peak_memory_mib == (400, 300, 500)
    assert result.median_ms == (53.75, 7, 100.5)
    assert result.p99_ms == (102.5, 7, 198)


def test_untimed_copies_count_themselves():
    result = summarize(Setup(2), [[Copy(1.0), Copy(4.0)]])
    assert result.throughput == (0.5, 0.5, 0.5)
    assert (result.p99_ms, result.peak_memory_mib) == (None, None)


def test_the_percentile_is_by_nearest_rank():
    assert [percentile(range(n, 0, -1), 99) for n in (1, 50, 100, 101)] == [1, 50, 99, 100]


def test_only_whole_timing_lines_count():
    good = [b"mpsd-ms 1.5\n", b"mpsd-ms 2\r\n", b"mpsd-ms 5e-02"]
    bad = [b"mpsd-ms nan", b"mpsd-ms -1", b"mpsd-ms 1e999", b"loss 3", b"\xff", b"mpsd-ms 1 s"]
    assert timings_in(good + bad) == [1.5, 2, 0.05]


def test_the_default_shares_count_the_neighbour():
    assert [setup.threads for setup in setups_for([8, 1], (), 0)] == [None, 100, None, 12, 24, 100]
    assert [setup.threads for setup in setups_for([1], (), 1)] == [None, 50, 100]
