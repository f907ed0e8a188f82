"""Statistics against plain arithmetic."""

import math
import random
import statistics
from collections import Counter, defaultdict

import pytest
from forests import forests, trace_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import assert_nested

import tracereel
from tracereel._analysis.stats._site_totals import SiteTotals
from tracereel._analysis.stats.site_stats import columns_of
from tracereel._model.columns import new_zone_columns

shares_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def grouped(calls, key):
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return groups


def nearest_rank(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


@shares_a_folder
@given(forests())
def test_every_column(calls):
    trace = trace_of(calls)
    assert_nested(trace)
    rows = {row["name"]: row for row in trace.stats().to_pylist()}
    groups = grouped(calls, lambda call: call.name)
    assert rows.keys() == groups.keys()
    for name, group in groups.items():
        row, lengths = rows[name], [call.length() for call in group]
        assert (row["count"], row["total_ns"]) == (len(group), sum(lengths))
        assert (row["min_ns"], row["max_ns"]) == (min(lengths), max(lengths))
        assert row["mean_ns"] == sum(lengths) // len(group)
        assert row["self_ns"] == sum(call.self_time() for call in group)
        assert row["outer_ns"] == sum(c.length() for c in group if name not in c.path[:-1])
        assert row["std_ns"] == pytest.approx(statistics.stdev(lengths) if group[1:] else 0, abs=1)
        assert row["p50_ns"] == pytest.approx(nearest_rank(lengths, 50), rel=0.01)
        assert row["p99_ns"] == pytest.approx(nearest_rank(lengths, 99), rel=0.01)


@shares_a_folder
@given(forests())
def test_tree_and_callers(calls):
    trace = trace_of(calls)
    found, path = {}, ()
    for row in trace.tree().to_pylist():
        path = (*path[: row["depth"]], row["name"])
        found[path] = (row["count"], row["total_ns"], row["self_ns"])
    assert found == {
        path: (len(group), sum(c.length() for c in group), sum(c.self_time() for c in group))
        for path, group in grouped(calls, lambda call: call.path).items()
    }
    name = calls[0].name
    callers = grouped(
        [call for call in calls if call.name == name], lambda c: ("(no caller)", *c.path)[-2]
    )
    assert {r["name"]: (r["count"], r["total_ns"]) for r in trace.callers(name).to_pylist()} == {
        caller: (len(group), sum(c.length() for c in group)) for caller, group in callers.items()
    }


@shares_a_folder
@given(forests(), st.data())
def test_a_time_range_cuts_zones(calls, data):
    edges = st.sampled_from([c.start for c in calls] + [(c.start + c.end) // 2 for c in calls])
    low, high = sorted((data.draw(edges), data.draw(edges)))
    window = low, high + 1
    rows = trace_of(calls).stats(since=low, until=high + 1, thread="first").to_pylist()
    inside = [call for call in calls if call.length(*window) and call.track == "first"]
    assert {row["name"]: (row["count"], row["total_ns"], row["self_ns"]) for row in rows} == {
        name: (len(g), sum(c.length(*window) for c in g), sum(c.self_time(*window) for c in g))
        for name, g in grouped(inside, lambda call: call.name).items()
    }


def test_percentiles_over_many_batches():
    generator = random.Random(1)
    lengths = [int(generator.lognormvariate(9, 2)) for _ in range(150_000)]
    with tracereel.Writer("many.reel") as writer:
        for number, length in enumerate(lengths):
            writer.zone("main", "job", number * 10**9, length)
        writer.zone("main", "all", -1, 10**15)
    trace = tracereel.open("many.reel")
    whole, job = trace.stats().to_pylist()
    assert whole["self_ns"] == 10**15 - sum(lengths)
    assert job["total_ns"] == sum(lengths)
    assert job["p50_ns"] == pytest.approx(nearest_rank(lengths, 50), rel=0.01)
    assert job["p99_ns"] == pytest.approx(nearest_rank(lengths, 99), rel=0.01)
    assert max(len(batch) for batch in trace.batches("zones")) <= 65_536


@pytest.mark.parametrize(("turn", "batch"), [(1, 50), (30, 7), (5000, 3000)])
def test_recursion_counts_once_however_tracks_and_batches_are_cut(turn, batch):
    """Three tracks take turns of up to `turn` steps. In a step, a zone begins or ends."""
    generator = random.Random(turn)
    stacks, rows, expected, now = [[], [], []], [], Counter(), 0

    def end(track):
        site, start = stacks[track].pop()
        rows.append((track, site, start, now - start, 0, len(stacks[track]), True))
        if all(site != outer for outer, _ in stacks[track]):
            expected[site] += now - start

    while len(rows) < 10_000:
        track = generator.randrange(3)
        for _ in range(generator.randint(1, turn)):
            now += generator.randint(1, 9)
            if generator.random() < len(stacks[track]) / 12:
                end(track)
            else:
                stacks[track].append((generator.randrange(8), now))
    for track, stack in enumerate(stacks):
        while stack:
            end(track)
    columns, totals = new_zone_columns(len(rows)), SiteTotals()
    for column, values in zip(columns[1:], zip(*rows, strict=True), strict=True):
        column[:] = values
    for start in range(0, len(rows), batch):
        totals.add(columns.take(slice(start, min(start + batch, len(rows)))))
    assert dict(enumerate(columns_of(totals, range(8))["outer_ns"].tolist())) == expected
