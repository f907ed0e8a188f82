"""Where each thread was when its trace ended, by its last sample."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tracereel._analysis.rooting import is_function
from tracereel._model.columns import appended, take, to_numpy
from tracereel._model.rows import Row
from tracereel._model.samples import is_native_frame
from tracereel._model.source import EARLIEST, LATEST, Source, times_of
from tracereel._util.text import OUTER_FRAMES

#: While a file is being written, the rows of a long wait lag behind by about a minute at most.
_SEARCHED_NS = 100 * 10**9
_HOLDER = ("holder_track", "holder_site", "holder_line")


class LastSamples:
    """The last of each track, among those that are not much older than `end_ns`."""

    def __init__(self, source: Source, end_ns: int) -> None:
        last_two = defaultdict[int, list[Row]](list)
        for batch in source.batches("samples", (max(EARLIEST, end_ns - _SEARCHED_NS), LATEST)):
            moments, tracks = times_of(batch)[1], to_numpy(batch["track"], -1)
            order = np.lexsort((moments, tracks))
            last = order[tracks[order] != appended(tracks[order], [-2, -2])[2:]]
            for row, ts_ns in zip(take(batch, last).to_pylist(), moments[last], strict=True):
                rows = [*last_two[row["track"]], row | {"ts_ns": int(ts_ns)}]
                last_two[row["track"]] = sorted(rows, key=lambda each: each["ts_ns"])[-2:]
        self._rows = {track: _with_holder(rows[-1], rows[0]) for track, rows in last_two.items()}
        self._sites: dict[int, Row] = dict(enumerate(source.table("sites").to_pylist()))
        self._tracks = range(source.row_count("tracks"))

    def tracks_seen_near_the_end(self, within_ns: int) -> list[int]:
        latest = max((row["ts_ns"] for row in self._rows.values()), default=0)
        rows = (row for row in self._rows.values() if row["ts_ns"] >= latest - within_ns)
        return sorted(row["track"] for row in rows if row["track"] in self._tracks)

    def lines_of(self, zones: Sequence[Row]) -> tuple[list[int | None], bool]:
        """The lines of a track's running zones, outermost first, and whether the sample fits all.

        A call has no line if it began after the sample, or has since called another function.
        """
        lines: list[int | None] = [None] * len(zones)
        if not (sample := self._rows.get(zones[0]["track"])):
            return lines, False
        frames, position, caller = self._frames(sample), 0, None
        sites = [site["id"] for site, _ in frames]
        for index, zone in list(enumerate(zones))[self._count_cut_off(zones, frames) :]:
            is_later = zone["start_ns"] > sample["ts_ns"]
            if not is_later and zone["site"] in sites[position:]:
                position, caller = sites.index(zone["site"], position) + 1, index
                lines[index] = frames[position - 1][1]
            elif is_later or is_function(self._sites[zone["site"]]):
                if caller is not None and sites[position : position + 1] != [zone["site"]]:
                    lines[caller] = None
                return lines, False
        return lines, all(is_native_frame(site) for site, _ in frames[position:])

    def describe(self, track: int) -> Row:
        """The stack comes outermost first, as the running zones do."""
        sample = self._rows[track]
        holder = self._sites.get(sample["holder_site"], {})
        holder_track = sample["holder_track"]
        return {
            "track": track,
            "ts_ns": sample["ts_ns"],
            "stack": [
                {"name": site["name"], "file": site["file"], "line": line}
                for site, line in self._frames(sample)
            ],
            "reason": sample["reason"] or ("other" if sample["waiting"] else None),
            "lock": sample["lock"],
            "holder_track": holder_track if holder_track in self._tracks else None,
            "holder_name": holder.get("name"),
            "holder_file": holder.get("file"),
            "holder_line": sample["holder_line"] or None,
        }

    def _count_cut_off(self, zones: Sequence[Row], frames: list[tuple[Row, int | None]]) -> int:
        """How many zones a very deep stack lacks, if it was as deep as they are now."""
        if not frames or frames[0][0]["name"] != OUTER_FRAMES:
            return 0
        calls = [n for n, zone in enumerate(zones) if is_function(self._sites[zone["site"]])]
        kept = sum(not is_native_frame(site) for site, _ in frames[1:])
        return calls[-kept] if 0 < kept <= len(calls) else 0

    def _frames(self, sample: Row) -> list[tuple[Row, int | None]]:
        """Each frame's site and running line, outermost first."""
        stack = sample["stack"] or []
        lines: Iterable[int | None] = sample["lines"] or []
        if len(sample["lines"] or []) != len(stack):
            lines = [None] * len(stack)
        frames = zip(stack, lines, strict=True)
        return [(self._sites[s], line or None) for s, line in frames if s in self._sites][::-1]


def _with_holder(last: Row, previous: Row) -> Row:
    """A process may die during the last look, before the holder of a mutex has been read."""
    is_same_wait = last["lock"] is not None and last["lock"] == previous["lock"]
    if is_same_wait and (last["count"] or 1) == 1 and all(last[name] is None for name in _HOLDER):
        return last | {name: previous[name] for name in _HOLDER}
    return last
