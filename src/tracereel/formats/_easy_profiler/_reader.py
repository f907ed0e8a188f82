"""A .prof file as a Source.

A thread's records come as they ended, which is a Source's order, but with no depths. Those follow
from what comes later, so the survey goes backwards. It keeps for each group of records what is
needed to find that group's depths alone.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.nesting import UNNESTED_ZONES, nest
from tracereel._errors import TraceWarning
from tracereel._model.columns import NumpyArray, to_arrow, zone_batch
from tracereel._model.rows import Row, TimeRange, ZoneColumns, args_json, join_ranges
from tracereel._model.schemas import SCHEMAS, batch_from_arrays, batch_from_rows, conform
from tracereel._model.source import Source
from tracereel._util import progress
from tracereel._util.parallel import parallel_map
from tracereel.formats._easy_profiler import layout
from tracereel.formats._easy_profiler._records import Ancestors, SelfTimes
from tracereel.formats._easy_profiler.named_sites import MOST_SITES, NamedSites
from tracereel.formats._easy_profiler.points import Points
from tracereel.formats._easy_profiler.prof_file import ProfFile, RecordGroup, Records, Thread

_NO_NAME = "(named at run time)"


def open_source(path: str, name: str, strict: bool) -> Source:
    return ProfSource(path, name, strict)


class ProfSource(Source):
    format = "easy_profiler"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self._file = file = ProfFile(path, name)
        self.version = (
            "2016" if file.version == layout.OF_2016 else ".".join(map(str, file.version))
        )
        self._points = Points(file)
        self._named = NamedSites(first_site=len(file.descriptors))
        #: Each group of records, with its track.
        self._groups = [(n, group) for n, t in enumerate(file.threads) for group in t.records]
        #: The state of Ancestors at each group's end. A thread that is out of order has none.
        self._states: dict[RecordGroup, tuple[int, bytes]] = {}
        self._groups_with_points: set[RecordGroup] = set()
        self._time_range: TimeRange | None = None
        self._zone_count = self._unsound = 0
        with progress.task("Verifying", len(self._groups)) as advance:
            for thread in file.threads:
                self._survey(thread, advance)
        self._named.choose_sites()
        if self._named.has_overflowed:
            text = (
                f"{name}: its blocks have more than {MOST_SITES:,} names; those with the least time"
                " are added up under their source line, except with --by name"
            )
            warnings.warn(text, TraceWarning, stacklevel=2)
        fields, to_ns = file.header.fields, file.reader.to_ns
        times = {f"{key}_ns": to_ns(fields[key]) for key in ("begin", "end") if key in fields}
        self.metadata = {"pid": fields.get("pid"), "ticks_per_second": fields["frequency"], **times}
        faults: list[Row] = [{"reason": file.fault}] if file.fault else []
        if self._unsound:
            reason = f"{self._unsound:,} of its records are damaged, and are left out"
            faults.append({"count": self._unsound, "reason": reason})
        self.report_damage(faults)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "tracks":
            yield batch_from_rows(SCHEMAS[table], self._tracks())
        elif table == "sites":
            yield batch_from_rows(SCHEMAS[table], self._sites())
        elif table == "zones":
            yield from self._zones()
        elif table == "switches":
            for track, thread in enumerate(self._file.threads):
                yield from (self._switches(track, group) for group in thread.switches)
        elif table in ("instants", "counters"):
            for track, group in self._groups:
                if group in self._groups_with_points:
                    yield from getattr(self._points, table)(track, self._file.read(group).others)
                    self._file.release(group)
        if table == "instants" and self._file.bookmarks:
            marks = [
                mark
                | {"level": layout.BOOKMARK, "args": args_json({"color": f"#{mark['color']:06x}"})}
                for mark in self._file.bookmarks
            ]
            yield batch_from_rows(SCHEMAS[table], marks)

    def row_count(self, table: str) -> int:
        return self._zone_count if table == "zones" else super().row_count(table)

    def time_range(self) -> TimeRange | None:
        return join_ranges([self._time_range, *((m["ts_ns"],) * 2 for m in self._file.bookmarks)])

    def unfinished_zones(self) -> Iterator[pa.RecordBatch]:
        return iter(())

    def close(self) -> None:
        self._file.close()
        super().close()

    def _survey(self, thread: Thread, advance: progress.Advance) -> None:
        ancestors, states = Ancestors(), {}
        backwards = thread.records[::-1]
        for group, records in zip(backwards, parallel_map(self._file.read, backwards), strict=True):
            blocks = records.blocks
            states[group] = ancestors.find_depths(
                blocks.rows, blocks.start_ns, blocks.dur_ns, blocks.depth
            )
            self._tally(records)
            if len(records.others):
                self._survey_others(thread, group, records.others)
            advance(1)
        if not ancestors.is_disordered:
            self._states |= states
        for group in thread.switches:
            self._tally(self._file.read(group, are_switches=True))

    def _tally(self, records: Records) -> None:
        blocks, others, unsound = records
        pairs = (blocks.start_ns, blocks.start_ns + blocks.dur_ns), (others["start"], others["end"])
        ranges = [(int(starts.min()), int(ends.max())) for starts, ends in pairs if len(starts)]
        self._time_range = join_ranges([self._time_range, *ranges])
        self._zone_count += blocks.rows
        self._unsound += unsound

    def _survey_others(self, thread: Thread, group: RecordGroup, others: NumpyArray) -> None:
        """Check the values, and take the thread's name and the names that blocks got."""
        if (others["row"] < 0).any():
            self._groups_with_points.add(group)
            values = self._points.of_kind(others, layout.VALUE)
            self._unsound += len(values) - len(self._points.values(values)[0])
            for name in self._file.names(self._points.of_kind(others, layout.THREAD_NAME)):
                thread.name = thread.name or name.as_py()
        if len(named := others[others["row"] >= 0]):
            lengths = named["end"] - named["start"]
            self._named.count(named["descriptor"], self._file.names(named), lengths)
        self._file.release(group)

    def _tracks(self) -> list[Row]:
        pid = self.metadata["pid"]
        return [
            {"id": number, "kind": "thread", "name": thread.name or f"Thread {thread.tid}"}
            | {"pid": pid % 2**63 if pid else None, "tid": thread.tid % 2**63}
            for number, thread in enumerate(self._file.threads)
        ]

    def _sites(self) -> list[Row]:
        """One for each descriptor, and then those for the names that blocks got at run time."""
        descriptors = self._file.descriptors
        sites = [site | {"name": site["name"] or _NO_NAME} for site in descriptors]
        sites += [descriptors[number] | {"name": name} for number, name in self._named.sites]
        return [site | {"id": number} for number, site in enumerate(sites)]

    def _zones(self) -> Iterator[pa.RecordBatch]:
        # A thread's last zone has depth 0, which leaves nothing behind for the next thread.
        self_times = SelfTimes()
        with progress.task("Reading zones", self._zone_count) as advance:
            in_order = (item for item in self._groups if item[1] in self._states)
            for blocks, texts in parallel_map(self._blocks, in_order):
                self_times.fill(blocks.rows, blocks.dur_ns, blocks.depth, blocks.self_ns)
                if blocks.rows:
                    yield zone_batch(blocks, texts)
                advance(blocks.rows)
        if disordered := [item for item in self._groups if item[1] not in self._states]:
            # Of two equal blocks the later is the parent, and `nest` takes the first for that.
            batches = (zone_batch(*self._blocks(item)) for item in reversed(disordered))
            unnested = (
                conform(UNNESTED_ZONES, b).take(to_arrow(np.arange(len(b))[::-1])) for b in batches
            )
            yield from nest(unnested, {})

    def _blocks(self, item: tuple[int, RecordGroup]) -> tuple[ZoneColumns, dict[str, pa.Array]]:
        """A group's zones without their self times, and the names that have no site."""
        track, group = item
        blocks, others, _ = self._file.read(group)
        blocks.track.fill(track)
        blocks.finished.fill(True)
        if group in self._states:
            ancestors = Ancestors(self._states[group])
            ancestors.find_depths(blocks.rows, blocks.start_ns, blocks.dur_ns, blocks.depth)
        if not len(named := others[others["row"] >= 0]):
            return blocks, {}
        names = self._file.names(named)
        self._file.release(group)
        sites = self._named.sites_of(named["descriptor"], names)
        blocks.site[named["row"]] = sites
        indices = np.full(blocks.rows, -1)
        indices[named["row"]] = np.where(sites == named["descriptor"], np.arange(len(named)), -1)
        return blocks, {"name": names.take(to_arrow(indices, indices >= 0))}

    def _switches(self, track: int, group: RecordGroup) -> pa.RecordBatch:
        found, version = self._file.read(group, are_switches=True).others, self._file.version
        # The next thread's id has 64 bits from 1.3.0 on, and 32 before.
        is_wide = (found["size"] >= 24) & (version >= (1, 3, 0))
        tids = self._file.numbers(found["offset"] + 16, "<u4").astype(np.int64)
        tids[is_wide] = self._file.numbers(found["offset"][is_wide] + 16, "<i8")
        return batch_from_arrays(
            SCHEMAS["switches"],
            track=to_arrow(np.full(len(found), track)),
            start_ns=to_arrow(found["start"]),
            dur_ns=to_arrow(found["end"] - found["start"]),
            next_tid=to_arrow(tids, (tids > 0) & (version != layout.OF_2016)),
        )
