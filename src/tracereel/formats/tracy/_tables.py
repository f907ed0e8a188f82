"""The model's tables, other than the zones, from a capture that has been walked."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import slices_within
from tracereel._columnar.lookup import IntegerMap
from tracereel._model.columns import NumpyArray, appended, to_arrow
from tracereel._model.metadata import LONGEST_PERIOD_NS
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import SCHEMAS, batch_from_arrays, batch_from_rows
from tracereel._model.values import array_of, repeated
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._definitions import Locations, Stacks, Tracks
from tracereel.formats.tracy._layout import Record, all_rows, arrays_with_times, get_list, widen
from tracereel.formats.tracy._loops import HOLD_COLUMNS, LockPairer
from tracereel.formats.tracy._strings import Strings
from tracereel.formats.tracy._versions import INFO, SEVERITIES
from tracereel.formats.tracy._zones import args_column, last_time_of, timed_gpu_zones

Batches = Iterator[pa.RecordBatch]

DEFAULT_FRAMES = "Frame"
DEFAULT_POOL = "default"
UNITS = {1: "bytes", 2: "%", 3: "W"}
NO_COLOR = 0xFFFFFFFF
FIBER_REASON = 99
#: Linux's R, and the ready, running, standby and deferred-ready states of Windows.
RUNNABLE_STATES = (103, 1, 2, 3, 7)
NO_STATE = 100

_SYSTEM_LOAD = 2
_HOLD = np.dtype([(name, np.int64) for name in HOLD_COLUMNS])
_MOST_FRAMES_PER_BATCH = 4 << 20


def _batch(table: str, **columns: NumpyArray | pa.Array | str | int | None) -> pa.RecordBatch:
    """A batch from arrays, and from single values that hold for every row."""
    arrays = {n: to_arrow(c) if isinstance(c, np.ndarray) else c for n, c in columns.items()}
    rows = next(len(array) for array in arrays.values() if isinstance(array, pa.Array))
    schema = SCHEMAS[table]
    for name, value in arrays.items():
        if not isinstance(value, pa.Array):
            arrays[name] = repeated(value, rows, schema.field(name).type)
    return batch_from_arrays(schema, **arrays)


def _null_where(missing: int, values: NumpyArray) -> pa.Array:
    return to_arrow(values, values != missing)


class Tables:
    """A surveyed capture. Each table comes from the method of its name."""

    def __init__(self, name: str, capture: Record, strings: Strings, locations: Locations) -> None:
        self._name = name
        self.capture, self.strings, self._locations = capture, strings, locations
        self.last_time = last_time_of(capture)
        self.all_tracks = Tracks(capture, strings)

    @functools.cached_property
    def all_stacks(self) -> Stacks:
        return Stacks(self._name, self.capture, self.strings, len(self._locations.sites))

    def _each(self, name: str, having: str) -> Iterator[Record]:
        """The records of a list that were read as far as the field `having`."""
        return (record for record in self.capture.get(name, ()) if having in record)

    def tracks(self) -> Batches:
        yield batch_from_rows(SCHEMAS["tracks"], self.all_tracks.rows)

    def sites(self) -> Batches:
        yield batch_from_rows(SCHEMAS["sites"], self._locations.sites + self.all_stacks.sites)

    def stacks(self) -> Batches:
        numbers = np.flatnonzero(self.all_stacks.depths)
        yield _batch("stacks", id=numbers, stack=self.all_stacks.column(numbers))

    def instants(self) -> Batches:
        keys = [all_rows(thread, "message_keys")["key"] for thread in self._each("threads", "id")]
        owners = np.repeat(np.arange(len(keys)), list(map(len, keys)))
        track_of = IntegerMap(np.concatenate([np.zeros(0, np.uint64), *keys]), owners, -1)
        levels = array_of(SEVERITIES, pa.string())
        for messages, times in arrays_with_times(get_list(self.capture, "messages")):
            texts = self.strings.of_refs(messages, "text")
            for some in self.strings.batch_slices(texts):
                rows = messages[some]
                level, is_from_tracy = np.full(len(rows), INFO), np.zeros(len(rows), np.bool_)
                if "severity" in (rows.dtype.names or ()):
                    level, is_from_tracy = rows["severity"], rows["source"] > 0
                color = rows["color"].astype(np.int64)
                color = np.where(color == NO_COLOR, -1, _layout.swap_red_and_blue(color))
                yield _batch(
                    "instants",
                    track=_null_where(-1, track_of(rows["key"])),
                    name=self.strings.column(texts[some]),
                    ts_ns=times[some, 0],
                    level=levels.take(to_arrow(level, level < len(levels))),
                    args=args_column(widen(rows["stack"]), color, is_from_tracy),
                )

    def counters(self) -> Batches:
        for plot in self._each("plots", "points"):
            name = self.strings.literal(plot["name"])
            name = "CPU usage" if plot["kind"] == _SYSTEM_LOAD else name
            for points, times in arrays_with_times(plot["points"]):
                values = {"ts_ns": times[:, 0], "value": points["value"]}
                yield _batch("counters", name=name, **values, unit=UNITS.get(plot["format"]))

    def frames(self) -> Batches:
        for frames in self._each("frame_sets", "name"):
            name = self.strings.literal(frames["name"]) if frames["name"] else DEFAULT_FRAMES
            for _, times in arrays_with_times(get_list(frames, "spans")):
                ends = np.where(times[:, 1] < 0, self.last_time, times[:, 1])
                lengths = np.maximum(0, ends - times[:, 0])
                yield _batch("frames", name=name, start_ns=times[:, 0], dur_ns=lengths)
            yield from self._continuous_frames(name, frames)

    def _continuous_frames(self, name: str | None, frames: Record) -> Batches:
        """Frames that each last until the next begins."""
        arrays = (times[:, 0] for _, times in arrays_with_times(get_list(frames, "marks")))
        is_on_demand = self.capture.get("on_demand") or self.capture["frame_offset"]
        end = [np.array([self.last_time])]
        for number, (starts, later) in enumerate(itertools.pairwise(itertools.chain(arrays, end))):
            lengths = np.maximum(0, np.diff(starts, append=later[0]))
            is_known = np.ones(len(starts), np.bool_)
            if not number and not frames["name"]:
                # The default set's first two entries are made up. At time 0 they only fill a gap.
                is_known[:2] = not is_on_demand
                if not starts[:2].any():
                    starts, lengths, is_known = starts[2:], lengths[2:], is_known[2:]
            yield _batch("frames", name=name, start_ns=starts, dur_ns=to_arrow(lengths, is_known))

    def switches(self) -> Batches:
        """When threads were off the CPU. Tracy stores their turns on it, and these are the gaps."""
        for thread in self._each("switches", "runs"):
            (track,) = self.all_tracks.of_ids([thread["id"]]).tolist()
            last = None
            for turns, times in arrays_with_times(thread["runs"]):
                if last:
                    turns, times = appended(last[0], turns), np.vstack([last[1], times])
                last = turns[-1:], times[-1:]
                # Tracy 0.12 gives a fiber's turn a wake-up time, and a start of 0.
                left, resumed = times[:-1, 2], times[1:, :2].max(axis=1)
                is_gap = (left >= 0) & (resumed >= left) & (track >= 0)
                turns = turns[:-1][is_gap]
                is_thread = turns["reason"] != FIBER_REASON
                has_state = is_thread & (turns["state"] >= 0) & (turns["state"] != NO_STATE)
                yield _batch(
                    "switches",
                    track=track,
                    start_ns=left[is_gap],
                    dur_ns=(resumed - left)[is_gap],
                    cpu=to_arrow(turns["cpu"], is_thread),
                    preempted=to_arrow(np.isin(turns["state"], RUNNABLE_STATES), has_state),
                )

    def has_scheduler_switches(self) -> bool:
        """A fiber's switches do not count: they say nothing of when threads were on the CPU."""
        fibers = {t["id"] for t in self._each("threads", "id") if t.get("is_fiber")}
        return any(thread["id"] not in fibers for thread in self._each("switches", "runs"))

    def flows(self) -> Batches:
        """An arrow for each GPU zone, from where it was submitted to where it began."""
        first = 0
        for track, timeline in self.all_tracks.gpu_timelines:
            for zones in timed_gpu_zones(timeline, self._locations.site_of):
                flow = {"id": first + zones["number"], "name": "GPU submission"}
                sender = self.all_tracks.of_local(zones["thread"])
                yield _batch("flows", **flow, track=sender, ts_ns=zones["submitted"])
                yield _batch("flows", **flow, track=track, ts_ns=zones["start"])
            first += timeline["zones"]

    def locks(self) -> Batches:
        locks = list(self._each("locks", "lock_events"))
        site_of, sites = self._locations.site_of, self._locations.sites
        for lock, name in zip(locks, self.strings.texts([k["name"] for k in locks]), strict=True):
            site = int(site_of[lock["location"]])
            name = name or (sites[site]["name"] if site >= 0 else f"lock {lock['id']}")
            thread_ids = all_rows(lock, "lock_threads")["id"][:256]
            tracks = appended(self.all_tracks.of_ids(thread_ids), -1)
            # No wait or hold outlasts its lock.
            last_time = lock["ended"] if 0 < lock["ended"] < self.last_time else self.last_time
            for holds in _holds(lock):
                is_held = holds["obtained"] >= 0
                starts = np.where(is_held, holds["obtained"], np.maximum(holds["asked"], last_time))
                ends = np.where(holds["released"] < 0, last_time, holds["released"])
                yield _batch(
                    "locks",
                    track=_null_where(-1, tracks.take(holds["thread"], mode="clip")),
                    name=name,
                    start_ns=starts,
                    dur_ns=to_arrow(np.maximum(0, ends - starts), is_held),
                    wait_ns=np.maximum(0, starts - holds["asked"]),
                    shared=holds["shared"] > 0,
                    finished=holds["released"] >= 0,
                    lock=lock["id"],
                    site=None if site < 0 else site,
                )

    def allocations(self) -> Batches:
        for pool in self._each("pools", "allocations"):
            name = self.strings.literal(pool["name"]) if pool["name"] else DEFAULT_POOL
            for rows, times in arrays_with_times(pool["allocations"]):
                is_freed = rows["lifetime"] >= 0
                longest = np.maximum(0, self.last_time - times[:, 0])
                so_far = _layout.decode_open_end(rows["lifetime"], longest)
                freer = np.where(is_freed, rows["free_thread"], np.int64(1 << 16))
                yield _batch(
                    "allocations",
                    track=self.all_tracks.of_local(rows["thread"]),
                    pool=name,
                    start_ns=times[:, 0],
                    dur_ns=np.where(is_freed, rows["lifetime"], so_far),
                    address=rows["address"],
                    size=rows["size"],
                    freed=is_freed,
                    free_track=self.all_tracks.of_local(freer),
                    stack_id=_null_where(0, widen(rows["stack"])),
                    free_stack_id=_null_where(0, widen(rows["free_stack"])),
                )

    def samples(self) -> Batches:
        """Those of waiting threads are taken at a context switch, so they stand for no time."""
        period_ns = self.capture.get("sampling_period", 0)
        weights = {"samples": period_ns if 0 < period_ns < LONGEST_PERIOD_NS else None}
        for track, thread in enumerate(self._each("threads", "id")):
            for name in ("samples", "waiting_samples"):
                for rows, times in arrays_with_times(get_list(thread, name)):
                    numbers = self.all_stacks.known(widen(rows["stack"]))
                    depths = self.all_stacks.depths[numbers]
                    for some in slices_within(depths, _MOST_FRAMES_PER_BATCH):
                        stacks = self.all_stacks.column(numbers[some])
                        where = {"track": track, "ts_ns": times[some, 0], "stack": stacks}
                        state = {"waiting": name != "samples", "weight_ns": weights.get(name)}
                        yield _batch("samples", **where, **state)

    def images(self) -> Batches:
        moments: dict[int, int] = {}
        for frames in self.capture.get("frame_sets", [])[:1]:
            stored = get_list(frames, "marks" if "marks" in frames else "spans")
            for rows, times in arrays_with_times(stored):
                shown = rows["image"] >= 0
                moments.update(zip(rows["image"][shown].tolist(), times[shown, 0], strict=True))
        for number, image in enumerate(self.capture.get("images", ())):
            if "data" in image:
                row = image | {"ts_ns": moments.get(number), "flipped": bool(image["flipped"])}
                row |= {"data": b"".join(image["data"].pieces()), "format": "dxt1"}
                yield batch_from_rows(SCHEMAS["images"], [row])

    def losses(self) -> Batches:
        reason = "the GPU had not reported these zones' times when the capture ended"
        rows = [
            {"track": track, "count": timeline["untimed"], "reason": reason}
            for track, timeline in self.all_tracks.gpu_timelines
            if timeline["untimed"]
        ]
        if rows:
            yield batch_from_rows(SCHEMAS["losses"], rows)


def _holds(lock: Record) -> Iterator[NumpyArray]:
    """A row of HOLD_COLUMNS for each time that a thread wanted the lock."""
    pairer = LockPairer(lock["announced"])
    for events in lock["lock_events"].pieces():
        holds = np.empty(min(BATCH_ROWS, lock["lock_events"].rows), _HOLD)
        yield holds[: pairer.add(events, holds)]
    if unfinished := pairer.unfinished():
        yield np.frombuffer(unfinished, _HOLD)
