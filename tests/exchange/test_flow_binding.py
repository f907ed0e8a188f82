"""Which zone a flow ends in, as it is read and after each export."""

import pytest
from perfetto_tool import ask_perfetto, needs_perfetto
from support import rows, warnings_said
from test_chrome_reading import event, trace_of
from test_perfetto_reading import opened
from test_perfetto_rules import at, named, old, sequences, thread

import tracereel


def zone(name, ts, dur):
    return event("X", name, ts, dur=dur)


def end(ts, **more):
    return event("f", "flow", ts, **more)


# By the name of the slice that its flow ends in, a thread's events. That slice starts at 30.
THREADS = {
    "next": [zone("enclosing", 20, 50), end(25), zone("next", 30, 5), zone("later", 40, 5)],
    "after a gap": [zone("earlier", 10, 5), end(25), zone("after a gap", 30, 5)],
    "parent": [zone("outer", 20, 50), end(25), zone("child", 30, 2), zone("parent", 30, 9)],
    "halves": [zone("all", 9, 50), end(25), event("B", "halves", 30), event("E", "halves", 35)],
    "instant": [zone("all", 9, 50), end(25), event("i", "instant", 30), zone("later", 40, 5)],
    "bound": [zone("bound", 30, 20), end(30, bp="e"), zone("inner", 40, 5)],
}
# The innermost slice that holds each flow's last point, and is of its site if it has one.
ENDS = """
    select arg_max(s.name, (s.start_ns, depth)), f.ts_ns from flows f join (
        select name, track, site, start_ns, dur_ns, depth from zones
        union all select name, track, null, ts_ns, 0, 99 from instants
    ) s on s.track = f.track and f.ts_ns between s.start_ns and s.start_ns + dur_ns
       and (f.site is null or f.site = s.site)
    where s.name != 'source' group by f.id, f.ts_ns order by 1"""
PERFETTOS_ENDS = "select name, ts from flow join slice on slice.id = slice_in order by 1"
WANTED = [(name, 30_000) for name in sorted(THREADS)]


def all_threads():
    events = [zone("source", 0, 10) | {"tid": 1}]
    for tid, own_events in enumerate(THREADS.values(), 2):
        events.append(event("s", "flow", 5, tid=1, id=tid, cat="flow"))
        for each in own_events:
            events.append(
                each | {"tid": tid} | ({"id": tid, "cat": "flow"} if each["ph"] == "f" else {})
            )
    return trace_of(*events)


def exported(*paths):
    trace = all_threads()
    for path in paths:
        with warnings_said():
            trace.save(path)
        trace = tracereel.open(path, strict=True)
    return trace


@pytest.mark.parametrize(
    "paths", ["", "a.json", "a.pftrace", "a.reel", "a.reel b.json c.pftrace d.json"]
)
def test_an_end_without_a_binding_point_is_in_the_next_slice(paths):
    assert rows(exported(*paths.split()), ENDS) == WANTED


@needs_perfetto
@pytest.mark.parametrize("paths", ["", "a.reel b.json", "a.reel b.pftrace"])
def test_perfetto_ends_them_there_too(paths):
    exported(*paths.split())
    [found] = ask_perfetto(["t.json", *paths.split()][-1], PERFETTOS_ENDS)
    assert found == [(name, str(ts)) for name, ts in WANTED]


def test_the_next_zone_is_found_in_any_batch(monkeypatch):
    monkeypatch.setattr("tracereel._columnar.sorter._SEGMENT_BYTES", 4000)
    monkeypatch.setattr("tracereel._columnar.sorter._ROUND_BYTES", 1000)
    monkeypatch.setattr("tracereel.formats._chrome.blocks._BLOCK_BYTES", 5000)
    events = []
    for n in reversed(range(600)):
        slice_ = event("i", "z", 10 * n + 7) if n % 5 else zone("z", 10 * n + 7, 1)
        events += [each | {"tid": n % 3} for each in (end(10 * n + 2, id=n), slice_)]
    found = rows(trace_of(*events), "select ts_ns // 1000 from flows order by 1")
    assert found == [(10 * n + 7,) for n in range(600)]


def test_a_zone_that_starts_at_the_very_time_is_the_next():
    trace = trace_of(zone("same", 30, 1), end(30, id=1), zone("later", 40, 1))
    assert rows(trace, ENDS) == [("same", 30_000)]


def test_an_end_that_nothing_follows_does_not_go_to_the_zone_around_it():
    with warnings_said() as said:
        trace = trace_of(zone("enclosing", 20, 50), end(25, id=1))
    assert said == ["t.json: not read: 1 ends of flows that no zone follows"]
    assert not trace.flows


def test_a_slice_keeps_the_flow_that_it_carries_when_a_child_starts_with_it():
    trace = trace_of(
        zone("source", 0, 1) | {"bind_id": 1, "flow_out": True},
        zone("parent", 30, 9) | {"bind_id": 1, "flow_in": True},
        zone("child", 30, 9),
    )
    with warnings_said():
        trace.save("a.pftrace")
    assert rows(tracereel.open("a.pftrace"), ENDS) == [("parent", 30_000)]


@pytest.mark.parametrize(("binding", "wanted"), [((), ("next", 30_000)), (((12, 1),), ("all", 25))])
def test_perfettos_old_events_follow_the_same_rule(binding, wanted):
    events = [
        at(20, old("X", (3, 50)), named("all")),
        at(25, old("f", (6, 1), *binding), named("flow")),
        at(30_000, old("X", (3, 1)), named("next")),
    ]
    assert rows(opened(*sequences([thread(5, 11), *events])), ENDS) == [wanted]
