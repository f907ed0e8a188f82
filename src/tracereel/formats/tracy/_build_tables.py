"""Adding a trace's tables, other than its zones, to a capture. Each says how many rows it kept."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import group_by
from tracereel._columnar.database import query, stream_of
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS, UNTIMED_TABLES
from tracereel.formats.tracy import _tables
from tracereel.formats.tracy._build_stacks import StackList
from tracereel.formats.tracy._build_zones import split_args
from tracereel.formats.tracy._capture_builder import CaptureBuilder, refs, spooled
from tracereel.formats.tracy._layout import ROWS, Record, as_open, extent_of, make_rows
from tracereel.formats.tracy._strings import Lookup
from tracereel.formats.tracy._versions import INFO, SEVERITIES

_FORMATS = {unit: number for number, unit in _tables.UNITS.items()}
_LEVELS = {name: number for number, name in enumerate(SEVERITIES)} | {"warn": 3, "critical": 5}
_MOST_THREADS_PER_LOCK = 64
_SLEEPING = 104
_NEEDED_BY_IMAGES = ("ts_ns", "width", "height", "data")

# At one moment, a lock is let go before it is taken, unless that very hold has no length.
_LOCK_EVENTS = """(
    select *, unnest([start_ns - coalesce(wait_ns, 0), start_ns, start_ns + dur_ns]) as ts_ns,
           unnest([0, 1, 2]) as step
    from t
) where step = 0 or dur_ns is not null and (step = 1 or finished is not false)"""
_LOCK_ORDER = "ts_ns, start_ns, dur_ns, step"


def add_tables(draft: CaptureBuilder) -> None:
    stacks = StackList(draft)
    ids, numbers = [np.zeros(0, int)], [np.zeros(0, int)]
    for batch in draft.source.batches("stacks"):
        ids.append(to_numpy(batch.column("id"), 0))
        numbers.append(stacks.add(batch.column("stack")))
    draft.stack_numbers = Lookup(np.concatenate(ids), np.concatenate(numbers))
    kept = {
        "instants": _messages(draft),
        "counters": _plots(draft),
        "frames": _frames(draft),
        "images": _images(draft),
        "locks": _locks(draft),
        "allocations": _pools(draft),
        "switches": _switches(draft),
        "samples": _samples(draft, stacks),
    }
    stacks.finish()
    for table in SCHEMAS:
        if table not in (*UNTIMED_TABLES, "zones"):
            draft.omissions.left_out(table, draft.source.row_count(table) - kept.get(table, 0))


def _grouped(
    draft: CaptureBuilder, table: str, keys: str, order: str, rows: str = "t where true"
) -> Iterator[tuple[Row, Iterator[pa.RecordBatch]]]:
    """Each group's first row and its batches. `order` begins with a time, which must be known."""
    if not draft.source.row_count(table):
        return
    sql = f"""select *, dense_rank() over (order by {keys}) as part
              from (select * from {rows}) where {order.split(",")[0]} is not null
              order by part, {order}"""
    for _, batches in group_by(query(sql, t=stream_of(draft.source, table)), "part"):
        first = next(batches)
        yield first.slice(0, 1).to_pylist()[0], itertools.chain([first], batches)


def _messages(draft: CaptureBuilder) -> int:
    messages, owners = draft.row_list("messages"), []
    threads: dict[int, Record] = {}
    for _, batches in _grouped(draft, "instants", "null", "ts_ns"):
        for batch in batches:
            colors, stacks, from_tracy, rest = split_args(draft, batch.column("args"))
            levels = batch.column("level").fill_null("info").dictionary_encode()
            known = np.array([_LEVELS.get(n.lower(), -1) for n in levels.dictionary.to_pylist()])
            severities = known[to_numpy(levels.indices)]
            draft.omissions.left_out("args of instants", len(rest) - rest.null_count)
            draft.omissions.left_out("levels that Tracy lacks", np.sum(severities < 0))
            messages.add(
                key=messages.rows + 1 + np.arange(len(batch)),
                dt=draft.times(batch, "ts_ns"),
                **refs("text", draft.strings(batch.column("name").fill_null(""))),
                color=np.where(colors < 0, _tables.NO_COLOR, colors | 0xFF000000),
                stack=stacks,
                source=from_tracy,
                severity=np.where(severities < 0, INFO, severities),
            )
            owners.append(draft.of_threads(batch.column("track"), "position").astype(np.int32))
            for track in np.unique(to_numpy(batch.column("track"), -1)).tolist():
                threads[draft.thread(track)["position"]] = draft.thread(track)
    draft.capture["messages"] = messages.extent()
    if owners:
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
            keys = make_rows(ROWS["message_keys"], key=rows + 1)
            threads[owner[rows[0]]]["message_keys"] = extent_of(keys)
    return messages.rows


def _plots(draft: CaptureBuilder) -> int:
    plots: list[Record] = []
    firsts = []
    finite = "t where isfinite(value)"
    for first, batches in _grouped(draft, "counters", "track, name, unit", "ts_ns", finite):
        points, lows, highs, total = draft.row_list("points"), [], [], 0.0
        for batch in batches:
            values = to_numpy(batch.column("value"))
            points.add(dt=draft.times(batch, "ts_ns"), value=values)
            lows.append(values.min())
            highs.append(values.max())
            total += sum(values.tolist())
        plot = {"format": _FORMATS.get(first["unit"], 0), "fill": 1, "points": points.extent()}
        plots.append(plot | {"min": min(lows), "max": max(highs), "sum": total})
        firsts.append(first)
    # A plot has no thread, and only three units. Its name says what tells it from its namesakes.
    uses = Counter(first["name"] for first in firsts)
    for plot, first in zip(plots, firsts, strict=True):
        name, track = first["name"] or "", first["track"]
        if uses[first["name"]] > 1 and track in range(len(draft.tracks)):
            pid = draft.tracks[track]["pid"]
            name += f" ({draft.tracks[track]['name']}{'' if pid is None else f', pid {pid}'})"
        plot["name"] = draft.literal(name)
        draft.omissions.left_out("units of counters", bool(first["unit"] and not plot["format"]))
    draft.capture["plots"] = plots
    return sum(plot["points"].rows for plot in plots)


def _frames(draft: CaptureBuilder) -> int:
    """Frames that came from Tracy's default set go back there. Other sets keep their ends."""
    marks, named, kept = np.zeros(2, np.int64), [], 0
    for first, batches in _grouped(draft, "frames", "name", "start_ns"):
        frames = pa.concat_batches([batch.select(["start_ns", "dur_ns"]) for batch in batches])
        starts, lengths = draft.times(frames, "start_ns"), to_numpy(frames.column("dur_ns"), -1)
        ends, is_known = starts + lengths, lengths >= 0
        is_continuous = np.all((ends[:-1] == starts[1:]) | ~is_known[:-1])
        # The default set's last frame lasts until the last time, whatever its own length.
        is_continuous &= ends[-1] == draft.last_time
        if first["name"] == _tables.DEFAULT_FRAMES and is_continuous:
            has_made_up = len(starts) > 1 and starts[0] == 0 < starts[1]
            marks = np.append(marks[: 0 if has_made_up else 2], starts)
            draft.capture["frame_offset"] = int(len(starts) > 2 and not is_known[:2].any())
            draft.capture["on_demand"] = draft.capture["frame_offset"]
            kept += len(starts)
        else:
            spans = draft.row_list("spans")
            spans.add(dt=starts[is_known], dt_end=ends[is_known], image=-1)
            named.append({"name": draft.literal(first["name"]), "spans": spans.extent()})
            kept += spans.rows
    draft.capture["frame_sets"] = [{"continuous": 1, "starts": marks}, *named]
    return kept


def _images(draft: CaptureBuilder) -> int:
    """Tracy hangs an image on a frame of the default set."""
    default = draft.capture["frame_sets"][0]
    images: list[Record] = []
    starts = default.pop("starts")
    numbers = np.full(len(starts), -1)
    for image in (row for batch in draft.source.batches("images") for row in batch.to_pylist()):
        if _fits_tracy(image):
            frame = np.searchsorted(starts, image["ts_ns"] - draft.origin, "right") - 1
            if starts.any() and numbers[frame] < 0:
                numbers[frame] = len(images)
                data = spooled(draft.spool, [draft.spool.add(image["data"])])
                images.append(image | {"flipped": bool(image["flipped"]), "data": data})
    marks = draft.row_list("marks")
    marks.add(dt=starts, image=numbers)
    default["marks"], draft.capture["images"] = marks.extent(), images
    return len(images)


def _fits_tracy(image: Row) -> bool:
    if image["format"] != "dxt1" or any(image[name] is None for name in _NEEDED_BY_IMAGES):
        return False
    width, height = image["width"], image["height"]
    is_in_range = 0 <= width < 2**16 and 0 <= height < 2**16
    return bool(is_in_range and len(image["data"]) == width * height // 2)


def _locks(draft: CaptureBuilder) -> int:
    locks: list[Record] = []
    kept = 0
    for first, batches in _grouped(draft, "locks", "lock, name", _LOCK_ORDER, _LOCK_EVENTS):
        announced = first["ts_ns"] - draft.origin
        events, is_shared = draft.row_list("lock_events", announced), False
        slots: dict[int, int] = defaultdict(itertools.count().__next__)
        ended, has_open = 0, False
        for batch in batches:
            ids, places = np.unique(
                draft.of_threads(batch.column("track"), "id"), return_inverse=True
            )
            threads = np.array([slots[key] for key in ids.tolist()])[places]
            fit = threads < _MOST_THREADS_PER_LOCK
            steps, shared = to_numpy(batch.column("step")), to_numpy(batch.column("shared"), False)
            actions = steps + 3 * shared
            events.add(
                dt=draft.times(batch, "ts_ns")[fit], thread=threads[fit], action=actions[fit]
            )
            is_shared |= bool(shared.any())
            kept += int(np.sum(fit & (steps == 0)))
            lengths = to_numpy(batch.column("dur_ns"), -1)
            ended = max(ended, int(np.max(draft.times(batch, "start_ns") + lengths.clip(0))))
            has_open |= bool(np.any((lengths < 0) | ~to_numpy(batch.column("finished"), True)))
        is_placed = first["site"] in range(len(draft.sites))
        site = draft.sites[first["site"]] if is_placed else {"name": first["name"]}
        threads = make_rows(ROWS["lock_threads"], id=list(slots)[:_MOST_THREADS_PER_LOCK])
        locks.append(
            {"id": len(locks), "name": draft.short_string(first["name"])}
            | {"location": draft.location(site) or draft.shared_location(), "shared": is_shared}
            | {"valid": 1, "announced": announced}
            # Open waits and holds last until the lock ends, or else as long as the capture.
            | {"ended": ended if has_open and ended < draft.last_time else 0}
            | {"lock_threads": extent_of(threads), "lock_events": events.extent()}
        )
    draft.capture["locks"] = locks
    return kept


def _pools(draft: CaptureBuilder) -> int:
    empty = {"count": 0, "live": 0, "freed": 0, "live_bytes": 0, "highest": 0, "lowest": 2**64 - 1}
    pools: dict[int, Record] = {0: dict(empty)}
    keys = f"coalesce(pool, '{_tables.DEFAULT_POOL}')"
    for first, batches in _grouped(draft, "allocations", keys, "start_ns, dur_ns"):
        key = 0 if first["pool"] in (None, _tables.DEFAULT_POOL) else draft.literal(first["pool"])
        pool = pools[key] = empty | {"name": key, "name_again": key}
        allocations = draft.row_list("allocations")
        for batch in batches:
            address, size, length, stack, free_stack = (
                to_numpy(batch.column(name), 0)
                for name in ("address", "size", "dur_ns", "stack_id", "free_stack_id")
            )
            is_freed = to_numpy(batch.column("freed"), False)
            starts = draft.times(batch, "start_ns")
            so_far = as_open(
                to_numpy(batch.column("dur_ns"), draft.last_time), draft.last_time - starts
            )
            freers = np.zeros(len(batch), np.int64)
            freeing = batch.column("free_track").filter(to_arrow(is_freed))
            freers[is_freed] = draft.of_threads(freeing, "position")
            allocations.add(
                address=address,
                size=size,
                stack=draft.stack_numbers(stack),
                free_stack=draft.stack_numbers(free_stack),
                dt=starts,
                lifetime=np.where(is_freed, length, so_far),
                thread=draft.of_threads(batch.column("track"), "position"),
                free_thread=freers,
            )
            pool["freed"] += int(np.sum(is_freed & (length >= 0)))
            pool["live_bytes"] = (pool["live_bytes"] + int(size[~is_freed].sum())) % 2**64
            pool["highest"] = max(pool["highest"], int(np.max(address + size)))
            pool["lowest"] = min(pool["lowest"], int(address.min()))
        pool.update(count=allocations.rows, live=allocations.rows - pool["freed"])
        pool["allocations"] = allocations.extent()
    count = sum(pool["count"] for pool in pools.values())
    draft.capture.update(pools=list(pools.values()), pool_count=len(pools), allocation_count=count)
    return int(count)


def _switches(draft: CaptureBuilder) -> int:
    """Tracy stores when a thread ran: before its first switch, between them, and after its last."""
    threads, kept = [], 0
    for first, batches in _grouped(draft, "switches", "track", "start_ns, dur_ns"):
        if first["track"] is None or not draft.has_room_for(first["track"], 0):
            continue
        thread = draft.thread(first["track"])
        reason = _tables.FIBER_REASON if thread["is_fiber"] else _tables.NO_STATE
        runs, back = draft.row_list("runs"), draft.first_time
        for batch in batches:
            left = draft.times(batch, "start_ns")
            ends = np.maximum.accumulate(
                np.append(back, left + to_numpy(batch.column("dur_ns"), 0))
            )
            back, ran = ends[-1], ends[:-1] <= left
            cpus = to_numpy(batch.column("cpu"), 0)[ran] % 256
            preempted = to_numpy(batch.column("preempted").cast(pa.int8()), -1)[ran]
            states = np.array([_SLEEPING, _tables.RUNNABLE_STATES[0], _tables.NO_STATE])[preempted]
            runs.add(**_runs(ends[:-1][ran], left[ran], cpus, states), reason=reason)
        kept += runs.rows
        runs.add(**_runs([back], draft.last_time, 0, _tables.NO_STATE), reason=reason)
        threads.append({"id": thread["id"], "runs": runs.extent()})
    draft.capture["switches"] = threads
    return kept


def _runs(starts: Any, ends: Any, cpus: Any, states: Any) -> dict[str, Any]:
    times = {"dt_wake": starts, "dt": starts, "dt_end": ends}
    return times | {"cpu": cpus, "wake_cpu": cpus, "state": states}


def _samples(draft: CaptureBuilder, stacks: StackList) -> int:
    kept = 0
    for first, batches in _grouped(draft, "samples", "track, waiting is true", "ts_ns"):
        thread = draft.thread(-1 if first["track"] is None else first["track"])
        name = "waiting_samples" if first["waiting"] else "samples"
        if name not in thread:
            samples = draft.row_list(name)
            for batch in batches:
                numbers = stacks.add(batch.column("stack"))
                samples.add(dt=draft.times(batch, "ts_ns")[numbers > 0], stack=numbers[numbers > 0])
            thread[name] = samples.extent()
            kept += samples.rows
    return kept
