"""Stands between the rounds and the file. It holds rows back until it is known which to keep.

A row is decided once it ended before the horizon: the start of the oldest request that may yet
turn out slow, or of the last moments, whichever is earlier. It then goes into the file or into the
totals, and never into both. What is in neither the file nor the pools is in the tail.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tracereel._collector.keeping._sifting import HeldZones, Sifter
from tracereel._collector.keeping.choosing import Chooser, running_requests
from tracereel._collector.keeping.imports import RecentImports
from tracereel._collector.keeping.rows import HeldRows
from tracereel._collector.keeping.sites import SiteFlags
from tracereel._collector.keeping.spans import HeldSpans
from tracereel._collector.keeping.tail_file import TailFile
from tracereel._collector.keeping.totals import Totals
from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Tables, chunks_of_rows, detailed_zones_payload
from tracereel._model.rows import TimeRange
from tracereel.formats._reel.payloads import Payload

_MakePayload = Callable[[], Payload]

_SECOND_NS = 1_000_000_000
# A checkpoint in every round would be most of the file. While a program works steadily and nothing
# is kept, they are rarer still.
_SIFTING_INTERVAL_NS, _LONGEST_COMMIT_INTERVAL_NS = _SECOND_NS, 5 * _SECOND_NS
_ZONES_PER_COMMIT = 1_000_000
# Threads are read one after the other, so a request can be seen after others' later events.
_LATENESS_NS = 20_000_000
_LAST_MOMENTS_NS, _LAST_MOMENTS_ZONES = _SECOND_NS, 30_000
_DEATH_INTERVAL_NS = 10 * _SECOND_NS
_ZONES_PER_SIFTING = 200_000
_MOST_HELD_ZONES, _MOST_HELD_ROWS = 2_000_000, 200_000
_MOST_TAIL_ZONES = 500_000
_EXAMPLE_INTERVAL_NS = 300 * _SECOND_NS
_FIRST_PERIOD_NS, _LONGEST_PERIOD_NS = 10 * _SECOND_NS, 900 * _SECOND_NS
_MOST_ZONES_PER_PERIOD = 50_000_000
# Imports make many rows of totals, which should not be written into every tail.
_FEW_ROWS, _MANY_ROWS, _MOST_ROWS = 100, 5_000, 50_000


class Rule(NamedTuple):
    """What the user wants kept."""

    slow_ns: int
    #: Of functions and zones. Without any, it is about requests.
    names: Sequence[str]


class Keeper:
    def __init__(
        self,
        tables: Tables,
        rule: Rule,
        command: Sequence[str],
        tail: TailFile | None,
        window_ns: int | None,
    ) -> None:
        """`window_ns` is the time that `--last` keeps, which must have totals and examples."""
        self._tail = tail
        #: What ties the latest checkpoint to the tail. None if there is no tail.
        self.tail_mark: list[int] | None = None
        #: Whether detail was kept only because it was too much to hold back.
        self.has_overflowed = False
        self._tables = tables
        self._flags = SiteFlags(tables, rule.names, command)
        tables.is_chosen = self._flags.is_chosen
        example_interval_ns = min(_EXAMPLE_INTERVAL_NS, (window_ns or 2**62) // 4)
        self.chooser = Chooser(*rule, self._flags, example_interval_ns)
        self._period_ns = min(_LONGEST_PERIOD_NS, (window_ns or 2**62) // 5)
        self._zones, self._rows, self._spans = HeldZones(), HeldRows(tables), HeldSpans()
        self._totals, self._imports = Totals(0), RecentImports()
        #: What has been decided since the last commit, and is kept.
        self._kept_zones = HeldZones()
        self._kept_rows: dict[str, list[Any]] = {}
        self._horizon_ns = self._listed_ns = self._now_ns = self._last_event_ns = 0
        self._began_ns = self._committed_ns = self._period_began_ns = self._death_ns = 0
        self._sifted_ns = self._unsifted_zones = self._uncommitted_zones = 0
        self._settles = self._has_had_death = False

    def describe_problems(self) -> list[str]:
        """Warnings for the end of the recording."""
        problems = self.chooser.describe_problems(list(self._tables.site_ids))
        if self.has_overflowed:
            problems.append(
                "some detail was kept though it may not be slow, since it was too much to hold"
                " back for as long as --keep-slow takes; give a shorter time"
            )
        return problems

    def settle_in_next_round(self) -> None:
        """For a snapshot: keep the last moments and what is running, and store the totals."""
        self._settles = True

    def note_death(self, is_main_process: bool) -> None:
        """A process has died. A server's workers may die all the time."""
        if is_main_process or self._now_ns - self._death_ns >= _DEATH_INTERVAL_NS:
            self._death_ns = self._now_ns
            self._has_had_death = True

    def end_round(
        self, processes: list[TracedProcess], now_ns: int, last_event_ns: int, must_commit: bool
    ) -> bool:
        """Take over the round's rows. Returns whether it is time for a commit."""
        is_quiet = last_event_ns == self._last_event_ns
        self._now_ns, self._last_event_ns = now_ns, last_event_ns
        self._began_ns = self._began_ns or now_ns
        self._take_new()
        if self._has_had_death:
            self._has_had_death = False
            self.chooser.ranges.add(self._last_moments_ns(), now_ns)
        must_commit |= self._settles
        is_due = must_commit or now_ns - self._sifted_ns >= _SIFTING_INTERVAL_NS
        if is_due or self._unsifted_zones >= _ZONES_PER_SIFTING:
            self._sift(processes, self._next_horizon(processes))
        return must_commit or self._is_worth_a_commit(is_quiet)

    def take_chunks(self, ends_period: bool = False) -> list[_MakePayload]:
        """For a commit: what is kept, and the totals if their period is over."""
        kept_zones, self._kept_zones = self._kept_zones, HeldZones()
        kept_rows, self._kept_rows = self._kept_rows, {}
        until_ns = min(self._horizon_ns, self._now_ns)
        ranges = self.chooser.ranges.between(self._listed_ns, until_ns)
        chunks = list(_detail(kept_zones, 0, kept_rows.items(), ranges))
        if ends_period or self._settles or self._is_period_over():
            chunks += self._totals.chunks(until_ns, self._flags)
            self._totals, self._period_began_ns = Totals(until_ns), self._now_ns
        self._listed_ns, self._committed_ns, self._settles = until_ns, self._now_ns, False
        self._uncommitted_zones = 0
        self.chooser.ranges.forget_before(until_ns)
        return chunks

    def prepare_tail(self) -> Callable[[], None]:
        """Just after `take_chunks`. Returns what writes it, once the commit is in the file."""
        if not self._tail:
            return lambda: None
        self.tail_mark = [self._began_ns, self.tail_mark[1] + 1 if self.tail_mark else 0]
        return partial(self._tail.replace, self.tail_mark, self._tail_chunks())

    def remove_tail(self) -> None:
        if self._tail:
            self._tail.remove()

    def last_chunks(self, has_failed: bool) -> list[_MakePayload]:
        """After the last round: all that is left."""
        if has_failed:
            self.chooser.ranges.add(self._last_moments_ns(), self._now_ns)
        self._sift([], 2**62)
        return self.take_chunks(ends_period=True)

    def _tail_chunks(self) -> list[_MakePayload]:
        since_ns = self._zones.time_of_latest(_MOST_TAIL_ZONES, 0, self._now_ns + 1)
        rows: list[tuple[str, Any]] = [*self._rows.since(since_ns), ("spans", self._spans.rows())]
        if since_ns:
            reason = "the collector was holding back more than it saves beside the file"
            loss = {"start_ns": self._horizon_ns, "end_ns": since_ns, "reason": reason}
            rows.append(("losses", [loss]))
        held = max(since_ns, self._horizon_ns), self._now_ns
        ranges = [held] if 0 < held[0] < held[1] else []
        totals = self._totals.chunks(min(self._horizon_ns, self._now_ns), self._flags)
        return [*_detail(self._zones, since_ns, rows, ranges), *totals]

    def _is_worth_a_commit(self, is_quiet: bool) -> bool:
        waited_ns = self._now_ns - self._committed_ns
        if self._sifted_ns != self._now_ns:  # The tail would have to hold too much.
            return False
        if waited_ns < _SIFTING_INTERVAL_NS:
            return len(self._kept_zones) >= _ZONES_PER_SIFTING
        is_keeping = self.chooser.ranges.touch(self._listed_ns, self._now_ns)
        is_much = self._uncommitted_zones >= _ZONES_PER_COMMIT
        return is_quiet or is_keeping or is_much or waited_ns >= _LONGEST_COMMIT_INTERVAL_NS

    def _take_new(self) -> None:
        self._flags.update()
        sink = self._tables.zones
        for columns, details in sink.take():
            self.chooser.note_earlier_requests(columns, details)
            self.chooser.note_zones(columns, self._zones.add(columns, details))
            self._unsifted_zones += columns.rows
            self._uncommitted_zones += columns.rows
            sink.recycle(columns)
        self.chooser.note_requests(self._rows.take_new())
        self.chooser.note_spans(spans := self._tables.take_rows("spans"), self._now_ns)
        self._spans.add(spans)
        self._imports.add(imports := self._tables.context_rows.pop("imports", []))
        self._kept_rows.setdefault("imports", []).extend(imports)

    def _last_moments_ns(self) -> int:
        """When they begin. They end with the last event, however long ago that was."""
        earliest_ns = max(0, self._last_event_ns - _LAST_MOMENTS_NS)
        return self._zones.time_of_latest(_LAST_MOMENTS_ZONES, earliest_ns, self._now_ns)

    def _next_horizon(self, processes: list[TracedProcess]) -> int:
        undecided_ns = self.chooser.undecided_since(processes, self._now_ns)
        if self._settles:
            self.chooser.ranges.add(min(undecided_ns, self._last_moments_ns()), self._now_ns)
            return self._now_ns + 1
        horizon_ns = min(undecided_ns, self._last_moments_ns(), self._now_ns - _LATENESS_NS)
        affordable_ns = max(
            self._zones.time_of_latest(_MOST_HELD_ZONES, 0, self._now_ns),
            min(self._rows.time_of_latest(_MOST_HELD_ROWS), self._now_ns),
        )
        if undecided_ns < affordable_ns:  # To keep too much is better than to miss a slow one.
            self.chooser.ranges.add(undecided_ns, affordable_ns)
            self.has_overflowed = True
        return max(horizon_ns, affordable_ns, self._horizon_ns)

    def _sift(self, processes: list[TracedProcess], horizon_ns: int) -> None:
        self._horizon_ns, self._sifted_ns, self._unsifted_zones = horizon_ns, self._now_ns, 0
        ranges = self.chooser.ranges
        sifter = Sifter(
            self._totals.zones, ranges.as_array(), bytes(self._flags.shapers), horizon_ns
        )
        stacks = {t.stack.track: t.stack for p in processes for t in p.threads.live.values()}
        imports = self._imports.by_track(processes, self._totals.imports)
        self._imports.forget_before(horizon_ns)
        for track, zones in list(self._zones.tracks.items()):
            running = stacks[track].zones() if track in stacks else ()
            sifter.sift(zones, running, imports[track], self._kept_zones.of_track(track))
            if not zones:
                del self._zones.tracks[track]
        undecided = {
            id_
            for process in processes
            for id_, start_ns in running_requests(process).items()
            if not ranges.touch(start_ns, self._now_ns)
        }
        if len(self._rows) > _MOST_HELD_ROWS:  # With `--keep-of`, a request may last for ever.
            undecided.clear()
        for table, rows in self._rows.sift(horizon_ns, ranges, undecided, self._totals):
            self._kept_rows.setdefault(table, []).extend(rows)
        spans = (span for process in processes for span in process.state.spans.running())
        outermost = {track: start_ns for track, _, start_ns in sorted(spans, key=_latest_first)}
        kept_spans = self._spans.sift(horizon_ns, ranges, outermost, sifter)
        self._kept_rows.setdefault("spans", []).extend(kept_spans)

    def _is_period_over(self) -> bool:
        totals, began_ns = self._totals, self._period_began_ns or self._began_ns
        age_ns, length_ns = self._now_ns - began_ns, self._period_ns
        if not self._period_began_ns and totals.row_count >= _MANY_ROWS:
            return self.chooser.has_seen_any or age_ns >= min(_FIRST_PERIOD_NS, length_ns)
        if totals.row_count < _FEW_ROWS:
            # A file that is parted from its tail then has a quarter of the run or more. A web
            # framework's histograms are too large to be stored that often.
            length_ns = min(length_ns, max(_FIRST_PERIOD_NS, 3 * (began_ns - self._began_ns)))
        is_large = totals.zones.count >= _MOST_ZONES_PER_PERIOD or totals.row_count >= _MOST_ROWS
        return is_large or age_ns >= length_ns


def _latest_first(span: tuple[int, int, int]) -> int:
    return -span[2]


def _detail(
    zones: HeldZones, since_ns: int, rows: Iterable[tuple[str, Any]], ranges: list[TimeRange]
) -> Iterator[_MakePayload]:
    for columns, details in zones.batches(since_ns):
        yield partial(detailed_zones_payload, columns, details)
    listed = [{"start_ns": start, "dur_ns": end - start} for start, end in ranges]
    for table, some in [*rows, ("kept_ranges", listed)]:
        yield from chunks_of_rows(table, some)
