"""Putting traces on one timeline."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from tracereel._analysis.many.alignment import default_alignment, unix_offset, zero_of
from tracereel._columnar.joined import JoinedSource, Member, traces_in
from tracereel._errors import TraceWarning, UsageError
from tracereel._model.schemas import with_columns
from tracereel._model.source import Source
from tracereel._model.values import array_of, scalar_of
from tracereel._util.ids import UniqueIds
from tracereel._util.text import path_as_text

# It is added to a pid or tid that is taken, and leaves its digits in sight. Linux's are lower.
_ID_STEP = 10_000_000
#: Columns of names that would make one row of statistics from things of several traces.
_SHARED_NAMES = {"frames": "name", "allocations": "pool"}


def label_processes(source: Source) -> Source:
    """A collection of traces with their names on their processes; any other trace as it is."""
    labels, sources = zip(*traces_in(source), strict=True)
    if labels[0] is None:
        return source
    merged = MergedSource(source.name, sources, "none", labels)
    merged.name, merged.format, merged.version = source.name, source.format, source.version
    return merged


class MergedSource(JoinedSource):
    """Several traces on one timeline, whose clock is that of the first."""

    def __init__(
        self, output: str, sources: Sequence[Source], align: str | None, labels: Sequence[str] = ()
    ) -> None:
        align = align or default_alignment(sources)
        zeros = [zero_of(source, align) for source in sources]
        first = next((zero for zero in zeros if zero is not None), 0)
        shifts = [0 if zero is None else first - zero for zero in zeros]
        labels = labels or _labels([source.name for source in sources])
        super().__init__(" + ".join(labels[:3]), list(map(Member, sources, labels, shifts)))
        start, end = self.time_range() or (0, 0)
        if start < -(2**63) or end >= 2**63 or end - start >= 2**63:
            raise UsageError(f"{output}: the traces lie too far apart; try --align start")
        lengths = sum(times[1] - times[0] for source in sources if (times := source.time_range()))
        if align == "wall" and end - start > max(100 * lengths, 10**9):
            text = f"{output}: the traces were made far apart in time; --align start overlays them"
            warnings.warn(text, TraceWarning, stacklevel=2)
        if (offset_ns := unix_offset(sources[0])) is not None:
            self.metadata["unix_offset_ns"] = offset_ns + shifts[0]
        self._trace_counts: dict[str, int] = {}
        tracks = [source.table("tracks") for source in sources]
        self._new_ids = {n: _kept_apart([t[n].to_pylist() for t in tracks]) for n in ("pid", "tid")}

    def adapted(self, number: int, table: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch, label = super().adapted(number, table, batch), self.members[number].label
        if table == "tracks":
            processes = [
                f"{label}: {name}" if name else label for name in batch["process"].to_pylist()
            ]
            ids = {name: self._renumbered(name, number, batch[name]) for name in self._new_ids}
            return with_columns(batch, process=array_of(processes, pa.string()), **ids)
        if table == "switches":
            return with_columns(batch, next_tid=self._renumbered("tid", number, batch["next_tid"]))
        if (column := _SHARED_NAMES.get(table)) and self._is_in_several(table):
            return with_columns(batch, **{column: _prefixed(label, batch[column])})
        if table == "counters" and batch["track"].null_count:
            import pyarrow.compute as pc

            names = pc.if_else(
                batch["track"].is_null(), _prefixed(label, batch["name"]), batch["name"]
            )
            return with_columns(batch, name=names) if self._is_in_several(table) else batch
        return batch

    def _is_in_several(self, table: str) -> bool:
        if table not in self._trace_counts:
            counts = (member.source.row_count(table) for member in self.members)
            self._trace_counts[table] = sum(map(bool, counts))
        return self._trace_counts[table] > 1

    def _renumbered(self, name: str, number: int, ids: pa.Array) -> pa.Array:
        new_ids, encoded = self._new_ids[name][number], ids.dictionary_encode()
        values = [new_ids.get(old, old) for old in encoded.dictionary.to_pylist()]
        return array_of(values, pa.int64()).take(encoded.indices)


def _prefixed(label: str, names: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(
        scalar_of(label), names, scalar_of(": "), null_handling="skip"
    )


def _kept_apart(ids_of_traces: list[list[int | None]]) -> list[dict[int, int]]:
    """For each trace, new numbers for those of its ids that an earlier trace has."""
    unique = UniqueIds(number for ids in ids_of_traces for number in ids)
    seen: Counter[int] = Counter()
    renumberings: list[dict[int, int]] = []
    for ids in ids_of_traces:
        renumberings.append({})
        for old in sorted({number for number in ids if number is not None}):
            if seen[old]:
                first_choice = abs(old) % 2**62 + seen[old] * _ID_STEP
                renumberings[-1][old] = unique.claim(None, first_choice, _ID_STEP)
            seen[old] += 1
    return renumberings


def _labels(paths: list[str]) -> list[str]:
    """As much of the end of each path as tells them apart."""
    split_paths = [tuple(os.path.abspath(path).split(os.sep)) for path in paths]
    for count in range(1, max(map(len, split_paths)) + 1):
        labels = [os.sep.join(path[-count:]) for path in split_paths]
        if len(set(labels)) == len(set(split_paths)):
            break
    occurrences: Counter[str] = Counter()
    for number, label in enumerate(labels):
        occurrences[label] += 1
        if occurrences[label] > 1:
            labels[number] += f" ({occurrences[label]})"
    return list(map(path_as_text, labels))
