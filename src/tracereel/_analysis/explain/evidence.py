"""What the rules look at: one survey of a trace's own code, and a way to look closer."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain import overlays
from tracereel._analysis.explain._instances import Instances
from tracereel._analysis.explain.commands import Commands
from tracereel._analysis.explain.context import Context
from tracereel._analysis.explain.functions import Functions
from tracereel._analysis.explain.long_zones import LongZones, NotingLongZones
from tracereel._analysis.explain.sampling import stand_ins
from tracereel._analysis.explain.sampling.idle import are_idle, idle_shares
from tracereel._analysis.explain.sampling.reducing import Reducer
from tracereel._analysis.explain.sampling.samples import Samples
from tracereel._analysis.explain.sampling.spots import Spots, joined, only, time_of, times_by
from tracereel._analysis.left_out import sums
from tracereel._analysis.left_out.coverage import KeptRanges, keep_slow_ns
from tracereel._analysis.own_code import roles
from tracereel._analysis.own_code.roles import Role
from tracereel._analysis.part import own_code_of
from tracereel._analysis.part_options import Part
from tracereel._analysis.stats._site_totals import SiteTotals
from tracereel._analysis.stats.site_stats import columns_of
from tracereel._columnar._call_pairs import CallPairs
from tracereel._columnar.call_pairs import finished_pairs
from tracereel._model.columns import NumpyArray, appended, zone_columns
from tracereel._model.earlier_calls import EarlierCalls
from tracereel._model.rows import ESTIMATED, Row, TimeRange, ZoneColumns
from tracereel._model.selection import resolve_time
from tracereel._model.source import LATEST, Source
from tracereel._model.wrapper import unwrapped
from tracereel._util.parallel import prefetch
from tracereel._util.wording import shortened

# Up to this many zones of own code stay in memory, so that a closer look costs nothing.
_MOST_KEPT_ZONES = 1_500_000
_FILTERS = frozenset(("include", "exclude", "max_depth", "min_duration", "manual"))
_WAITING = (Role.WAIT, Role.SERVE)


class Call(NamedTuple):
    """One zone."""

    track: int
    start_ns: int
    dur_ns: int
    depth: int

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.dur_ns


class Pairs(NamedTuple):
    """For each pair of keys, the calls that one made to the other. A caller of -1 is none."""

    caller: NumpyArray
    callee: NumpyArray
    count_of: NumpyArray
    total_ns: NumpyArray
    self_ns: NumpyArray


class Evidence:
    def __init__(
        self,
        whole: Source,
        selected: Source,
        part: Part,
        opening: Mapping[str, object],
        is_part: bool,
    ) -> None:
        """`selected` is the `part` of `whole`, with its libraries not yet folded away."""
        self.earlier_calls = EarlierCalls(whole, selected)
        self.source = stored = NotingLongZones(selected, self.earlier_calls)
        self._view = own_code_of(stored, part)
        self.roles = self._view.roles
        stored.is_dull = np.isin(self.roles.table[:, 0], _WAITING)
        self.functions = Functions(overlays.with_overlays_as_waits(self.roles.sites))
        if self.functions.are_muted.any():
            self.functions.hides_muted_time = not whole.row_count("samples")
        key_of_site = self.functions.key_of_site
        self._keys_are_sites = np.array_equal(key_of_site, np.arange(len(key_of_site)))
        self._can_seek = any(True for _ in whole.independent_zones())
        self._is_part = is_part
        #: Whether most calls and requests are only in totals.
        self.keeps_slow = whole.checked_metadata.keeps_slow
        self.left_out: list[sums.Keyed] = [(self._view, key_of_site)] if self.keeps_slow else []
        self._kept_ranges = KeptRanges(selected) if self.keeps_slow else None
        self._instances = Instances()
        #: The long zones of the own-code view, with keys as their sites.
        self.long_zones = LongZones(self.earlier_calls)
        self._survey()
        #: The long zones as they are stored, without those of libraries that wait.
        self.stored_long_zones = stored.long_zones
        self.muting_cost = stored.muting_cost
        self.context = Context(selected)
        self.start_ns, self.end_ns = selected.time_range() or (0, 0)
        whole_range = whole.time_range() or (0, 0)
        #: The start of the whole trace, from which users count.
        self.origin_ns = whole_range[0]
        #: The times at which the part cuts zones off.
        self.cuts = [
            resolve_time(t, whole_range) for t in (part.get("since"), part.get("until")) if t
        ]
        self.commands = Commands(whole.name, self.origin_ns, opening, part)
        self.commands.names = self.functions.names
        self._is_of_some_threads = bool(part.get("thread"))
        #: Calls of Python last longer, and are disturbed more, than the zones of a C++ program.
        self.is_recording = whole.checked_metadata.python is not None
        self.is_python = self.is_recording or self.roles.has_libraries
        #: The spots of the time that has only samples. `pairs` has their time too.
        self.stand_ins = self._spots_without_calls()
        added = Pairs(**stand_ins.as_pairs(self.stand_ins))
        self.pairs: Pairs = Pairs(*map(np.concatenate, zip(self.pairs, added, strict=True)))
        #: The keys of the functions that ran in that time.
        self.partly_sampled = {*added.caller.tolist(), *added.callee.tolist()} - {-1}

    @functools.cached_property
    def is_filtered(self) -> bool:
        """Whether the recording leaves calls out, whose time is then their callers' self time."""
        return not _FILTERS.isdisjoint(self.source.checked_metadata.options)

    @functools.cached_property
    def has_every_call(self) -> bool:
        """Whether a function that has no zone did not run."""
        is_cut = self._is_part or self.source.checked_metadata.kept_since_ns is not None
        is_cut |= self.keeps_slow
        return not (is_cut or self.is_filtered or self.source.row_count("losses"))

    @property
    def samples_every_thread(self) -> bool:
        """A filter may hide the whole of a thread's stack, and then it has no samples."""
        sampling = self.source.checked_metadata.sampling
        return not (self._is_of_some_threads or self.is_filtered or (sampling and sampling.refusal))

    @property
    def may_lack_last_samples(self) -> bool:
        """A wait that goes on is stored only now and then, until the recording ends."""
        return self.source.checked_metadata.ending is None

    @property
    def unseen_calls(self) -> str:
        """What else a function's self time has in it."""
        if self.is_filtered or (self.functions.are_muted.any() and not self.samples):
            return "calls that were not recorded"
        return "built-ins such as time.sleep"

    @functools.cached_property
    def tracks(self) -> list[Row]:
        return list(self.source.table("tracks").to_pylist())

    @functools.cached_property
    def samples(self) -> Samples:
        if not self._has_python_samples:
            return Samples(self.source, None)
        return Samples(self.source, Reducer(self.roles, self.functions, len(self.tracks)))

    @functools.cached_property
    def busy_spots(self) -> Spots:
        """Those of own code that are part of the busy time."""
        spots = self.samples.spots
        is_waiting = appended(self.functions.having(roles.WAIT), False)[spots["callee"]]
        return only(spots, (spots["key"] >= 0) & ~is_waiting & ~self._is_spot_idle)

    @functools.cached_property
    def work_ns(self) -> NumpyArray:
        """For each of `pairs`: its self time, less the share in which samples found it idle."""
        if not self._is_spot_idle.any():
            return self.pairs.self_ns
        shares = idle_shares(
            self.samples.spots, self._is_spot_idle, self.functions, *self.pairs[:2]
        )
        return np.asarray(self.pairs.self_ns - (self.pairs.self_ns * shares).astype(np.int64))

    @functools.cached_property
    def self_ns(self) -> NumpyArray:
        """For each key. Unlike that of `numbers`, it includes what unfinished zones had run."""
        times = np.zeros(len(self.functions), np.int64)
        np.add.at(times, self.pairs.callee, self.work_ns)
        return times + self._time_without_zones()

    @functools.cached_property
    def busy_ns(self) -> int:
        """The time of all threads, but for idling and for waiting on each other."""
        is_waiting = self.functions.having(roles.IDLE, roles.WAIT, "task")
        return max(1, int(self.self_ns[~is_waiting].sum()))

    @functools.cached_property
    def serves(self) -> NumpyArray:
        """For each key, whether it is a library's call that runs a server or an event loop."""
        found = np.zeros(len(self.functions) + 1, np.bool_)
        found[self.pairs.caller[self.functions.having(roles.IDLE)[self.pairs.callee]]] = True
        return found[:-1]

    @property
    def first_zone_ns(self) -> int:
        return self.start_ns if self._first_zone_ns == LATEST else self._first_zone_ns

    @functools.cached_property
    def merged_trace_of(self) -> NumpyArray:
        """For each track, the number of the trace that it was merged from, or the next number."""
        labels = self.source.checked_metadata.merged_traces
        numbers = {label: number for number, label in enumerate(labels)}

        def number_of(process: str) -> int:
            while process and process not in numbers:  # A merge puts the label in front.
                process = process.rpartition(": ")[0]
            return numbers.get(process, len(labels))

        return np.array([number_of(track["process"] or "") for track in self.tracks], np.int64)

    def call_count(self, key: int) -> int:
        """With those that never ended. In a capture these are only parts, as `stats` has it."""
        unfinished = 0 if self.earlier_calls else self.numbers["unfinished"][key]
        return int(self.numbers["count"][key] + unfinished)

    def lacks_calls(self, key: int) -> bool:
        """Whether some of its calls were muted, or were made where there are only samples."""
        return self.functions.is_muted(key) or key in self.partly_sampled

    def slowest(self, key: int) -> list[Call]:
        """A few calls, the slowest first."""
        return sorted(map(Call._make, self._instances.slowest(key)), key=lambda c: -c.dur_ns)

    def sampled(self, key: int) -> list[Call]:
        """Some calls from all over the run, beginning with the first one to end."""
        return list(map(Call._make, self._instances.sampled(key)))

    def latest(self, key: int) -> list[Call]:
        return list(map(Call._make, self._instances.latest(key)))

    def have_detail(self, starts: NumpyArray, lengths: NumpyArray) -> NumpyArray:
        """For each time range, whether the trace has the zones in it."""
        if self._kept_ranges is None:
            return np.ones(len(starts), np.bool_)
        return self._kept_ranges.hold(starts, lengths)

    def kept_ns(self, start_ns: int, dur_ns: int) -> int:
        """How much of a time range the trace has the zones of."""
        if self._kept_ranges is None:
            return dur_ns
        return int(
            dur_ns * self._kept_ranges.shares_of(np.array([start_ns]), np.array([dur_ns]))[0]
        )

    @functools.cached_property
    def keep_slow_ns(self) -> int | None:
        return keep_slow_ns(self.source)

    def thread_name(self, track: int) -> str:
        return str(self.tracks[track]["name"] or f"track {track}")

    def thread_label(self, track: int) -> str:
        """Its name, and its process if a recording has threads of several."""
        name, pid = shortened(self.thread_name(track)), self.tracks[track]["pid"]
        has_others = self.is_recording and any(other["pid"] != pid for other in self.tracks)
        return f"{name} of process {pid}" if has_others and pid is not None else name

    def thread_option(self, track: int) -> str:
        """What `--thread` takes to choose this track."""
        name, tid = self.thread_name(track), self.tracks[track]["tid"]
        is_unique = [other["name"] for other in self.tracks].count(name) == 1
        return name if is_unique or tid is None else str(tid)

    def zones_starting_in(self, windows: list[TimeRange]) -> Iterator[ZoneColumns]:
        """The zones that start in any of these time ranges, each once, and perhaps others."""
        if self._kept is not None or not self._can_seek:
            yield from self._all_zones()
            return
        for window in _merged(windows):
            for zones in self._zones_touching(window):
                yield rows_of(zones, (zones.start_ns >= window[0]) & (zones.start_ns < window[1]))

    def stored_zones(self) -> Iterator[ZoneColumns]:
        """With the libraries' zones, and with their sites and not their keys."""
        return map(zone_columns, self.source.zone_times())

    def stacks_at(self, moments: list[tuple[int, int]]) -> list[list[tuple[int, Call]]]:
        """For each track and time: the keys and calls that were running, outermost first."""
        stacks: list[list[tuple[int, Call]]] = [[] for _ in moments]

        def note(number: int, zones: ZoneColumns) -> None:
            track, time_ns = moments[number]
            rows = np.flatnonzero((zones.track == track) & (zones.start_ns <= time_ns))
            for row in rows[zones.start_ns[rows] + zones.dur_ns[rows] > time_ns].tolist():
                numbers = (zones.track, zones.start_ns, zones.dur_ns, zones.depth)
                call = Call(*(int(column[row]) for column in numbers))
                stacks[number].insert(0, (int(zones.site[row]), call))

        if self._kept is None and self._can_seek:
            for number, (_, time_ns) in enumerate(moments):
                for zones in self._zones_touching((time_ns, time_ns + 1)):
                    note(number, zones)
        elif moments:
            for zones in self._all_zones():
                for number in range(len(moments)):
                    note(number, zones)
        return stacks

    @functools.cached_property
    def _has_python_samples(self) -> bool:
        return self.is_python and bool(unwrapped(self.source).row_count("samples"))

    @functools.cached_property
    def _is_spot_idle(self) -> NumpyArray:
        spots = self.samples.spots
        return (
            are_idle(spots, self.functions, self.tracks, self.context)
            if len(spots)
            else np.zeros(0, np.bool_)
        )

    def _time_without_zones(self) -> NumpyArray:
        """For each key. A function that began the recording has samples, but no zone."""
        size, spots = len(self.functions), self.busy_spots
        times = times_by(spots[spots["callee"] < 0], "key", size)[:-1]
        times[self.pairs.callee] = 0
        # A filter or a mark may have given that time to another zone.
        uncovered_ns = time_of(self.samples.spots) - self.pairs.self_ns.sum()
        return np.where(2 * uncovered_ns >= times.sum(), times, 0)

    def _spots_without_calls(self) -> Spots:
        if not self._has_python_samples:
            return joined([])
        # Under `--keep-slow`, all of a process's calls may be in the totals.
        has_totals = self.keeps_slow and len(self.pairs.callee)
        without_any = set() if has_totals else self._pids_without_zones
        stretches = stand_ins.stretches_without_calls(self.source, self.tracks, without_any)
        return self.samples.during(stretches) if stretches else joined([])

    def _survey(self) -> None:
        totals, pairs = SiteTotals(), CallPairs()
        as_work = overlays.without_async_self_time(self.tracks)
        kept: list[ZoneColumns] = []
        count, self._first_zone_ns = 0, LATEST
        self._pids_without_zones = {track["pid"] for track in self.tracks}
        for zones in prefetch(self._with_instances_noted()):
            totals.add(zones)
            pairs.add(as_work(zones))
            count += zones.rows
            if self._pids_without_zones:
                tracks = np.flatnonzero(np.bincount(zones.track)).tolist()
                self._pids_without_zones -= {self.tracks[track]["pid"] for track in tracks}
            self._first_zone_ns = int(zones.start_ns.min(initial=self._first_zone_ns))
            kept = [*kept, zones] if count <= _MOST_KEPT_ZONES else []
        self._kept = kept if count <= _MOST_KEPT_ZONES else None
        sums.add_zones(totals, self.left_out)
        #: The columns of `stats`, with a row for each key.
        self.numbers = columns_of(totals, self.functions)
        self.pairs = Pairs(
            *sums.with_calls(finished_pairs(pairs), self.left_out).T[: len(Pairs._fields)]
        )

    def _with_instances_noted(self) -> Iterator[ZoneColumns]:
        for zones in map(self._with_keys, map(zone_columns, self._view.zone_times())):
            self._instances.add(zones)
            self.long_zones.add(zones)
            if zones.finished.max(initial=0) == ESTIMATED:  # The view may show them under any key.
                self.functions.are_muted[zones.site[zones.finished == ESTIMATED]] = True
            yield zones

    def _all_zones(self) -> Iterator[ZoneColumns]:
        if self._kept is not None:
            return iter(self._kept)
        return prefetch(map(self._with_keys, map(zone_columns, self._view.zone_times())))

    def _zones_touching(self, window: TimeRange) -> Iterator[ZoneColumns]:
        return map(self._with_keys, map(zone_columns, self._view.batches("zones", window)))

    def _with_keys(self, zones: ZoneColumns) -> ZoneColumns:
        if self._keys_are_sites:
            return zones
        return zones._replace(site=self.functions.key_of_site.take(zones.site))


def rows_of(zones: ZoneColumns, is_wanted: NumpyArray) -> ZoneColumns:
    rows = np.flatnonzero(is_wanted)
    return ZoneColumns(len(rows), *(column[rows] for column in zones[1:]))


def _merged(windows: list[TimeRange]) -> list[TimeRange]:
    merged: list[TimeRange] = []
    for start_ns, end_ns in sorted(windows):
        if merged and start_ns <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_ns)
        else:
            merged.append((start_ns, end_ns))
    return merged
