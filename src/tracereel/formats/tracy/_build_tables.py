"""Adding a trace's tables, other than its zones, to a capture.

Each table's function returns how many rows it kept.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.arrays import group_by
from tracereel._columnar.database import query, stream_of
from tracereel._columnar.lookup import IntegerMap
from tracereel._model.columns import appended, to_arrow, to_numpy
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel._model.samples import counts_of, has_weight, weights_of
from tracereel._model.values import fill_null
from tracereel._util.ids import Interner
from tracereel.formats._shared.sample_moments import single_samples
from tracereel.formats.tracy import _tables
from tracereel.formats.tracy._build_stacks import StackList
from tracereel.formats.tracy._build_zones import split_args
from tracereel.formats.tracy._capture_builder import CaptureBuilder, ref_columns, spilled_list
from tracereel.formats.tracy._layout import Record, encode_open_end, make_list
from tracereel.formats.tracy._versions import INFO, SEVERITIES

_FORMATS = {unit: number for number, unit in _tables.UNITS.items()}
_LEVELS = {name: number for number, name in enumerate(SEVERITIES)} | {"warn": 3, "critical": 5}
_MOST_THREADS_PER_LOCK = 64
#: A thread's state by `preempted`: sleeping for 0, runnable for 1, and unknown for -1.
_STATES = np.array([104, _tables.RUNNABLE_STATES[0], _tables.NO_STATE])
_NEEDED_BY_IMAGES = ("ts_ns", "width", "height", "data")

# A row of `locks` is up to three events: a wait (step 0), an obtain (1) and a release (2).
_LOCK_EVENTS = """(
    select *, unnest([start_ns - coalesce(wait_ns, 0), start_ns, start_ns + dur_ns]) as ts_ns,
           unnest([0, 1, 2]) as step
    from t
) where step = 0 or dur_ns is not null and (step = 1 or finished is not false)"""
# At one moment, a lock is let go before it is taken, unless that very hold has no length.
_LOCK_ORDER = "ts_ns, start_ns, dur_ns, step"


def add_tables(builder: CaptureBuilder) -> None:
    stacks = StackList(builder)
    ids, numbers = [np.zeros(0, int)], [np.zeros(0, int)]
    for batch in builder.source.batches("stacks"):
        ids.append(to_numpy(batch.column("id"), 0))
        numbers.append(stacks.add(batch))
    builder.stack_numbers = IntegerMap(np.concatenate(ids), np.concatenate(numbers))
    kept = {
        "instants": _messages(builder),
        "counters": _plots(builder),
        "frames": _frames(builder),
        "images": _images(builder),
        "locks": _locks(builder),
        "allocations": _pools(builder),
        "switches": _switches(builder),
        "samples": _samples(builder, stacks),
    }
    stacks.finish()
    builder.omissions.left_out_rows(builder.source, whole=["zones"], **kept)


def _sorted_groups(
    builder: CaptureBuilder, table: str, keys: str, order: str, rows: str = "t where true"
) -> Iterator[tuple[Row, Iterator[pa.RecordBatch]]]:
    """A table's rows in groups by `keys`: each group's first row, and its batches.

    The arguments are SQL over the table `t`. `order` begins with a time, and rows without it are
    left out.
    """
    if not builder.source.row_count(table):
        return
    sql = f"""select *, dense_rank() over (order by {keys}) as group_id
              from (select * from {rows}) where {order.split(",")[0]} is not null
              order by group_id, {order}"""
    for _, batches in group_by(query(sql, t=stream_of(builder.source, table)), "group_id"):
        first = next(batches)
        yield first.slice(0, 1).to_pylist()[0], itertools.chain([first], batches)


def _messages(builder: CaptureBuilder) -> int:
    messages, owners = builder.row_list("messages"), []
    threads: dict[int, Record] = {}
    for _, batches in _sorted_groups(builder, "instants", "null", "ts_ns"):
        for batch in batches:
            colors, stacks, from_tracy, rest = split_args(builder, batch.column("args"))
            levels = fill_null(batch.column("level"), "info").dictionary_encode()
            known = np.array([_LEVELS.get(n.lower(), -1) for n in levels.dictionary.to_pylist()])
            severities = known[to_numpy(levels.indices)]
            builder.omissions.left_out("args of instants", len(rest) - rest.null_count)
            builder.omissions.left_out("levels that Tracy lacks", np.sum(severities < 0))
            messages.add(
                key=messages.rows + 1 + np.arange(len(batch)),
                dt=builder.times(batch, "ts_ns"),
                **ref_columns("text", builder.strings(fill_null(batch.column("name"), ""))),
                color=np.where(colors < 0, _tables.NO_COLOR, colors | 0xFF000000),
                stack=stacks,
                source=from_tracy,
                severity=np.where(severities < 0, INFO, severities),
            )
            owners.append(builder.thread_field(batch.column("track"), "position").astype(np.int32))
            for track in np.unique(to_numpy(batch.column("track"), -1)).tolist():
                threads[builder.thread(track)["position"]] = builder.thread(track)
    builder.capture["messages"] = messages.finish()
    if owners:
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
            threads[owner[rows[0]]]["message_keys"] = make_list("message_keys", key=rows + 1)
    return messages.rows


def _plots(builder: CaptureBuilder) -> int:
    plots: list[Record] = []
    firsts = []
    finite = "t where isfinite(value)"
    for first, batches in _sorted_groups(builder, "counters", "track, name, unit", "ts_ns", finite):
        points, lows, highs, total = builder.row_list("points"), [], [], 0.0
        for batch in batches:
            values = to_numpy(batch.column("value"))
            points.add(dt=builder.times(batch, "ts_ns"), value=values)
            lows.append(values.min())
            highs.append(values.max())
            total += sum(values.tolist())
        plot = {"format": _FORMATS.get(first["unit"], 0), "fill": 1, "points": points.finish()}
        plots.append(plot | {"min": min(lows), "max": max(highs), "sum": total})
        firsts.append(first)
    # A plot has no thread, so counters that share a name get their track's added to it.
    uses = Counter(first["name"] for first in firsts)
    for plot, first in zip(plots, firsts, strict=True):
        name, track = first["name"] or "", first["track"]
        if uses[first["name"]] > 1 and track in range(len(builder.tracks)):
            label, pid = builder.tracks[track]["name"], builder.tracks[track]["pid"]
            name += f" ({label})" if pid is None else f" ({label}, pid {pid})"
        plot["name"] = builder.literal(name)
        builder.omissions.left_out("units of counters", bool(first["unit"] and not plot["format"]))
    builder.capture["plots"] = plots
    return sum(plot["points"].rows for plot in plots)


def _frames(builder: CaptureBuilder) -> int:
    """Frames that came from Tracy's default set go back there. Other sets keep their ends."""
    marks, named, kept = np.zeros(2, np.int64), [], 0
    for first, batches in _sorted_groups(builder, "frames", "name", "start_ns"):
        frames = pa.concat_batches([batch.select(["start_ns", "dur_ns"]) for batch in batches])
        starts, lengths = builder.times(frames, "start_ns"), to_numpy(frames.column("dur_ns"), -1)
        ends, is_known = starts + lengths, lengths >= 0
        is_continuous = np.all((ends[:-1] == starts[1:]) | ~is_known[:-1])
        # The default set's last frame lasts until the last time, whatever its own length.
        is_continuous &= ends[-1] == builder.last_time
        if first["name"] == _tables.DEFAULT_FRAMES and is_continuous:
            # The default set begins with two made-up frames, which these may have already.
            has_made_up = len(starts) > 1 and starts[0] == 0 < starts[1]
            marks = starts if has_made_up else appended(marks, starts)
            builder.capture["frame_offset"] = int(len(starts) > 2 and not is_known[:2].any())
            builder.capture["on_demand"] = builder.capture["frame_offset"]
            kept += len(starts)
        else:
            ranges = builder.row_list("spans")
            ranges.add(dt=starts[is_known], dt_end=ends[is_known], image=-1)
            named.append({"name": builder.literal(first["name"]), "spans": ranges.finish()})
            kept += ranges.rows
    builder.capture["frame_sets"] = [{"continuous": 1, "starts": marks}, *named]
    return kept


def _images(builder: CaptureBuilder) -> int:
    """Tracy attaches an image to a frame of the default set, so this completes that set too."""
    default = builder.capture["frame_sets"][0]
    images: list[Record] = []
    starts = default.pop("starts")
    numbers = np.full(len(starts), -1)
    for image in (row for batch in builder.source.batches("images") for row in batch.to_pylist()):
        if _fits_tracy(image):
            frame = np.searchsorted(starts, image["ts_ns"] - builder.origin, "right") - 1
            if starts.any() and numbers[frame] < 0:
                numbers[frame] = len(images)
                data = spilled_list(builder.spill_buffer, [builder.spill_buffer.add(image["data"])])
                images.append(image | {"flipped": bool(image["flipped"]), "data": data})
    marks = builder.row_list("marks")
    marks.add(dt=starts, image=numbers)
    default["marks"], builder.capture["images"] = marks.finish(), images
    return len(images)


def _fits_tracy(image: Row) -> bool:
    if image["format"] != "dxt1" or any(image[name] is None for name in _NEEDED_BY_IMAGES):
        return False
    width, height = image["width"], image["height"]
    is_in_range = 0 <= width < 2**16 and 0 <= height < 2**16
    return bool(is_in_range and len(image["data"]) == width * height // 2)


def _locks(builder: CaptureBuilder) -> int:
    locks: list[Record] = []
    kept = 0
    for first, batches in _sorted_groups(builder, "locks", "lock, name", _LOCK_ORDER, _LOCK_EVENTS):
        announced = first["ts_ns"] - builder.origin
        events, is_shared = builder.row_list("lock_events", announced), False
        slots = Interner[int]()  # A lock numbers the threads that use it.
        ended, has_open = 0, False
        for batch in batches:
            thread_ids = builder.thread_field(batch.column("track"), "id")
            ids, indices = np.unique(thread_ids, return_inverse=True)
            threads = np.array([slots[key] for key in ids.tolist()])[indices]
            fit = threads < _MOST_THREADS_PER_LOCK
            steps, shared = to_numpy(batch.column("step")), to_numpy(batch.column("shared"), False)
            times, actions = builder.times(batch, "ts_ns"), steps + 3 * shared
            events.add(dt=times[fit], thread=threads[fit], action=actions[fit])
            is_shared |= bool(shared.any())
            kept += int(np.sum(fit & (steps == 0)))
            lengths = to_numpy(batch.column("dur_ns"), -1)
            ended = max(ended, int(np.max(builder.times(batch, "start_ns") + lengths.clip(0))))
            has_open |= bool(np.any((lengths < 0) | ~to_numpy(batch.column("finished"), True)))
        has_site = first["site"] in range(len(builder.sites))
        site = builder.sites[first["site"]] if has_site else {"name": first["name"]}
        users = make_list("lock_threads", id=list(slots)[:_MOST_THREADS_PER_LOCK])
        locks.append(
            {"id": len(locks), "name": builder.short_string(first["name"])}
            | {"location": builder.location(site) or builder.shared_location(), "shared": is_shared}
            | {"valid": 1, "announced": announced}
            # Open waits and holds last until the lock ends, or else as long as the capture.
            | {"ended": ended if has_open and ended < builder.last_time else 0}
            | {"lock_threads": users, "lock_events": events.finish()}
        )
    builder.capture["locks"] = locks
    return kept


def _pools(builder: CaptureBuilder) -> int:
    empty = {"count": 0, "live": 0, "freed": 0, "live_bytes": 0, "highest": 0, "lowest": 2**64 - 1}
    pools: dict[int, Record] = {0: dict(empty)}
    keys = f"coalesce(pool, '{_tables.DEFAULT_POOL}')"
    for first, batches in _sorted_groups(builder, "allocations", keys, "start_ns, dur_ns"):
        key = 0 if first["pool"] in (None, _tables.DEFAULT_POOL) else builder.literal(first["pool"])
        pool = pools[key] = empty | {"name": key, "name_again": key}
        allocations = builder.row_list("allocations")
        for batch in batches:
            address, size, length, stack, free_stack = (
                to_numpy(batch.column(name), 0)
                for name in ("address", "size", "dur_ns", "stack_id", "free_stack_id")
            )
            # Tracy has no weights, and adds up sizes.
            weights = to_numpy(batch.column("weight_bytes"), -1)
            size = np.where(weights < 0, size, weights.astype(np.uint64))
            is_freed = to_numpy(batch.column("freed"), False)
            starts = builder.times(batch, "start_ns")
            ages = to_numpy(batch.column("dur_ns"), builder.last_time)
            so_far = encode_open_end(ages, builder.last_time - starts)
            freers = np.zeros(len(batch), np.int64)
            freeing = batch.column("free_track").filter(to_arrow(is_freed))
            freers[is_freed] = builder.thread_field(freeing, "position")
            allocations.add(
                address=address,
                size=size,
                stack=builder.stack_numbers(stack),
                free_stack=builder.stack_numbers(free_stack),
                dt=starts,
                lifetime=np.where(is_freed, length, so_far),
                thread=builder.thread_field(batch.column("track"), "position"),
                free_thread=freers,
            )
            pool["freed"] += int(np.sum(is_freed & (length >= 0)))
            pool["live_bytes"] = (pool["live_bytes"] + int(size[~is_freed].sum())) % 2**64
            pool["highest"] = max(pool["highest"], int(np.max(address + size)))
            pool["lowest"] = min(pool["lowest"], int(address.min()))
        pool.update(count=allocations.rows, live=allocations.rows - pool["freed"])
        pool["allocations"] = allocations.finish()
    count = sum(pool["count"] for pool in pools.values())
    builder.capture.update(
        pools=list(pools.values()), pool_count=len(pools), allocation_count=count
    )
    return int(count)


def _switches(builder: CaptureBuilder) -> int:
    """Tracy stores a thread's turns on a CPU: before, between and after its switches."""
    threads, kept = [], 0
    for first, batches in _sorted_groups(builder, "switches", "track", "start_ns, dur_ns"):
        if first["track"] is None or not builder.has_room_for(first["track"], 0):
            continue
        thread = builder.thread(first["track"])
        reason = _tables.FIBER_REASON if thread["is_fiber"] else _tables.NO_STATE
        turns, resumed = builder.row_list("runs"), builder.first_time
        for batch in batches:
            left = builder.times(batch, "start_ns")
            returned = left + to_numpy(batch.column("dur_ns"), 0)
            ends = np.maximum.accumulate(appended(resumed, returned))
            resumed, is_kept = ends[-1], ends[:-1] <= left
            cpus = to_numpy(batch.column("cpu"), 0)[is_kept] % 256
            preempted = to_numpy(batch.column("preempted").cast(pa.int8()), -1)[is_kept]
            columns = _turn_columns(ends[:-1][is_kept], left[is_kept], cpus, _STATES[preempted])
            turns.add(**columns, reason=reason)
        kept += turns.rows
        turns.add(**_turn_columns([resumed], builder.last_time, 0, _tables.NO_STATE), reason=reason)
        threads.append({"id": thread["id"], "runs": turns.finish()})
    builder.capture["switches"] = threads
    return kept


def _turn_columns(
    starts: npt.ArrayLike, ends: npt.ArrayLike, cpus: npt.ArrayLike, states: npt.ArrayLike
) -> dict[str, npt.ArrayLike]:
    times = {"dt_wake": starts, "dt": starts, "dt_end": ends}
    return times | {"cpu": cpus, "wake_cpu": cpus, "state": states}


def _samples(builder: CaptureBuilder, stacks: StackList) -> int:
    """A capture's samples all weigh its sampling period. That is the mean of those that ran."""
    kept = weighed = total_ns = 0
    for first, batches in _sorted_groups(builder, "samples", "track, waiting is true", "ts_ns"):
        thread = builder.thread(-1 if first["track"] is None else first["track"])
        name = "waiting_samples" if first["waiting"] else "samples"
        if name in thread:
            continue
        samples = builder.row_list(name)
        for whole in batches:
            for batch, rows, times in single_samples(whole, BATCH_ROWS):
                numbers = stacks.add(batch)
                has_stack = numbers[rows] > 0
                samples.add(dt=times[has_stack] - builder.origin, stack=numbers[rows][has_stack])
                kept += int(np.count_nonzero(numbers))
            if name == "samples":
                weighed += int(counts_of(whole)[has_weight(whole)].sum())
                total_ns += int(weights_of(whole).sum())
        thread[name] = samples.finish()
    stated_ns = builder.source.checked_metadata.sampling_period_ns or 0
    builder.capture["sampling_period"] = max(0, total_ns // weighed) if weighed else stated_ns
    return kept
