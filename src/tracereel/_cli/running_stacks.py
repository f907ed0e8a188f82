"""The part of `tracereel info` that shows what was still running when a trace ended."""

import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from tracereel._cli.source_listing import Sources
from tracereel._cli.stack_words import describe_state, without_the_middle
from tracereel._model.metadata import check_metadata
from tracereel._model.rows import Row
from tracereel._util.wording import cut_short, duration, location, shortened, table_lines

if TYPE_CHECKING:
    from tracereel._analysis.overview import Overview

_MOST_STACKS = 64
_WIDEST_SOURCE = 60


class RunningStacks:
    def __init__(self, facts: "Overview") -> None:
        self._facts, self._tracks = facts, facts["tracks"]
        self._has_processes = len({track["pid"] for track in self._tracks} - {None}) > 1
        self._samples = {sample["track"]: sample for sample in facts["last_samples"]}
        offset_ns, start_ns = check_metadata(facts["metadata"]).unix_offset_ns, facts["start_ns"]
        self._sources = Sources(offset_ns + (start_ns or 0) if offset_ns else None)

    def lines(self) -> Iterator[str]:
        unfinished = itertools.groupby(self._facts["unfinished"], lambda zone: zone["track"])
        stacks = {track: list(zones) for track, zones in unfinished}
        for track, sample in self._samples.items():
            if track not in stacks and sample["stack"]:
                stacks[track] = [_as_zone(frame, track) for frame in sample["stack"]]
        # A pool's idle threads would bury the one that matters.
        tracks = sorted(stacks, key=lambda track: self._tracks[track]["kind"] != "thread")
        groups = self._grouped([stacks[track] for track in tracks])
        for group in groups[:_MOST_STACKS]:
            zones = max(group, key=lambda zones: (len(_lines(zones)), zones[-1]["dur_ns"] or 0))
            others = f" and {len(group) - 1:,} more with this stack" if len(group) > 1 else ""
            yield ""
            yield f"Still running on {self._label(zones[0]['track'])}{others}, innermost last"
            yield from (f"  {line}" for line in self._table(zones))
            if last := self._samples.get(zones[0]["track"]):
                age = duration(max(0, (self._facts["end_ns"] or 0) - last["ts_ns"]))
                yield f"  Last sampled {age} before the end, {self._state(last)}."
        if left_out := sum(map(len, groups[_MOST_STACKS:])):
            yield ""
            yield f"... and on {left_out:,} more tracks; --format json lists all"

    def _grouped(self, stacks: list[list[Row]]) -> list[list[list[Row]]]:
        """A line that is not known, as of a call that no sample found, sets no stack apart."""
        groups: list[list[list[Row]]] = []
        alike: dict[Hashable, list[tuple[dict[int, int], list[list[Row]]]]] = defaultdict(list)
        for zones in stacks:
            lines, candidates = _lines(zones), alike[self._likeness(zones)]
            for known, group in candidates:
                if all(known.get(depth, line) == line for depth, line in lines.items()):
                    known.update(lines)
                    group.append(zones)
                    break
            else:
                groups.append([zones])
                candidates.append((lines, groups[-1]))
        return groups

    def _likeness(self, zones: Sequence[Row]) -> Hashable:
        """Threads that take turns on a CPU or with the GIL are alike, whichever has its turn."""
        sample = self._samples.get(zones[0]["track"], {})
        calls = ((z["name"], z["file"], z["line"], z["text"]) for z in zones)
        return *calls, sample.get("lock") and sample["holder_track"]

    def _label(self, track: int) -> str:
        row = self._tracks[track]
        process = " of {process} (pid {pid})".format(**row) if self._has_processes else ""
        return f"{row['name']}{process}"

    def _table(self, zones: Sequence[Row]) -> list[str]:
        header = ["for", "name", "where", "last line", ""]
        rows = without_the_middle(zones, self._cells, name_column=1)
        if not any(zone["last_line"] for zone in zones):
            header, *rows = ([*row[:3], row[4]] for row in (header, *rows))
        return table_lines(header, rows, [title == "for" for title in header])

    def _cells(self, zone: Row) -> list[str]:
        file, last_line = zone["file"], ""
        if line := zone["last_line"]:
            place = {"name": zone["name"] or "", "file": file, "function_line": zone["line"]}
            source = cut_short(self._sources.text_of(place | {"line": line}), _WIDEST_SOURCE)
            last_line = f"{os.path.basename(file or '')}:{line}  {source}".rstrip()
        length = "?" if zone["dur_ns"] is None else duration(zone["dur_ns"])
        length = f"at least {length}" if zone["began_earlier"] else length
        name, where = shortened(zone["name"] or ""), location(file, zone["line"])
        return [length, name, where, last_line, zone["text"] or ""]

    def _state(self, sample: Row) -> str:
        is_mutex = sample["reason"] == "lock" and sample["lock"] is not None
        track = sample["holder_track"]
        thread = None if track is None else self._tracks[track]["name"]
        place = sample["holder_name"], sample["holder_file"], sample["holder_line"]
        state = describe_state(sample["reason"], is_mutex, thread, *place)
        is_unknown = is_mutex and track is None and not sample["holder_name"]
        return f"{state}, whose holder the trace cannot tell" if is_unknown else state


def _lines(zones: Sequence[Row]) -> dict[int, int]:
    """The last lines that are known, by depth."""
    return {depth: zone["last_line"] for depth, zone in enumerate(zones) if zone["last_line"]}


def _as_zone(frame: Row, track: int) -> Row:
    """For a call that began before the recording, and so has no zone."""
    unknown = dict.fromkeys(("line", "dur_ns", "text", "began_earlier"))
    return frame | unknown | {"track": track, "last_line": frame["line"]}
