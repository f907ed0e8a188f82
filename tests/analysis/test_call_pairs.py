"""The sums for each caller and callee, against plain arithmetic."""

from collections import defaultdict

import numpy as np
import psutil
from forests import forests, trace_of
from hypothesis import HealthCheck, given, settings

from tracereel._columnar._call_pairs import CallPairs
from tracereel._columnar.call_pairs import finished_pairs
from tracereel._columnar.keys import SiteKeys
from tracereel._model.rows import ZoneColumns


def size_of(call):
    return 1 + sum(map(size_of, call.children))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(forests())
def test_every_column(calls):
    keys, pairs = SiteKeys("name"), CallPairs()
    for zones in keys.zones([trace_of(calls)._source]):
        pairs.add(zones)
    names = [*keys.names, None]
    found = {(names[a], names[b]): sums for a, b, *sums in finished_pairs(pairs).tolist()}
    expected = defaultdict(lambda: np.zeros(4, int))
    for call in calls:
        expected[(None, *call.path)[-2:]] += 1, call.length(), call.self_time(), size_of(call)
    assert found == {pair: sums.tolist() for pair, sums in expected.items()}


def test_calls_that_wait_for_their_caller_take_no_memory():
    # On two tracks in turn, a caller that never comes calls 0, and then 1, which calls 0 too.
    track, site, depth = (
        np.tile(np.int32(values), 10_000)
        for values in ([0, 1] * 3, [0, 0, 0, 0, 1, 1], [1, 1, 2, 2, 1, 1])
    )
    ones = np.ones(len(track), np.int64)
    zones = ZoneColumns(len(track), track, site, ones, 3 * ones, 2 * ones, depth, np.uint8(ones))
    pairs, before = CallPairs(), psutil.Process().memory_info().rss
    for _ in range(100):
        pairs.add(zones)
    assert psutil.Process().memory_info().rss - before < 20e6  # Unmerged, they would take 160 MB.
    n = 2_000_000
    assert sorted(finished_pairs(pairs).tolist()) == [
        [-1, 0, n, 3 * n, 2 * n, n],
        [-1, 1, n, 3 * n, 2 * n, 2 * n],
        [1, 0, n, 3 * n, 2 * n, n],
    ]
