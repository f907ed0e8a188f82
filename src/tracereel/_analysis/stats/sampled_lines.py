"""Which lines of source code samples were taken at, for the reports of lines, waits and locks."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code import roles
from tracereel._analysis.stats.idle_samples import IdleSamples
from tracereel._columnar.arrays import rebatch
from tracereel._columnar.lookup import hash_combine
from tracereel._model.columns import NumpyArray, appended, filter_rows, take, to_arrow, to_numpy
from tracereel._model.samples import (
    SiteLines,
    Stacks,
    counts_of,
    reasons_of,
    stacks_of,
    waits_for_outside,
    weighed_samples,
    weights_of,
)
from tracereel._model.source import Source
from tracereel._util.ids import Interner
from tracereel._util.parallel import cancellable

#: Tells for each row of samples whether it is wanted.
Filter = Callable[[pa.RecordBatch], NumpyArray]

_BATCH_BYTES = 4 << 20
#: In the own-code view, the time of these is that of the line which called them.
_CALLED_BY_OWN_CODE = (roles.LIBRARY, roles.WAIT, roles.IMPORT)


class Line(NamedTuple):
    #: Of its function.
    name: str
    file: str | None = None
    line: int | None = None
    #: Where its function begins, if the trace says.
    function_line: int | None = None


#: Where a sample was whose stack is empty, since all its code was hidden at recording.
NO_LINE = Line("(no recorded code)")


class Located(NamedTuple):
    """A batch of samples, with an entry for each of its rows."""

    samples: pa.RecordBatch
    counts: NumpyArray
    weights_ns: NumpyArray
    is_waiting: NumpyArray
    #: Whether it had nothing to do, or waited for another thread to do something.
    is_idle: NumpyArray
    #: The numbers of its reason, and of its innermost line.
    reasons: NumpyArray
    lines: NumpyArray
    #: Which of the batch's distinct stacks it has.
    stacks: NumpyArray
    #: For each frame of those stacks: its stack, and the number of its line.
    frames: tuple[NumpyArray, NumpyArray]


class LineFinder:
    """Gives each line and each reason a number, which is the same in all traces."""

    def __init__(self, by: str) -> None:
        self._by_name = by == "name"
        self.lines: list[Line] = []
        self.reasons: list[str | None] = []
        self._line_numbers = Interner[Line](on_new=lambda line, _: self.lines.append(line))
        self._reason_numbers = Interner[str | None](on_new=lambda r, _: self.reasons.append(r))

    def located(self, source: Source, is_wanted: Filter | None = None) -> Iterator[Located]:
        batches = cancellable(weighed_samples(source))
        wanted = (filter_rows(b, is_wanted(b)) for b in batches) if is_wanted else batches
        sites = None
        for samples in rebatch(filter(len, wanted), _BATCH_BYTES):
            sites = sites or _Sites(source, self._number_of)
            yield self._locate(samples, sites)

    def _locate(self, samples: pa.RecordBatch, sites: "_Sites") -> Located:
        keys = hash_combine(_hashes(stacks_of(samples)), waits_for_outside(samples))
        _, first_rows, stack_numbers = np.unique(keys, return_index=True, return_inverse=True)
        distinct = take(samples, first_rows)
        stacks = sites.with_lines(distinct)
        numbers = sites.numbers_of(stacks, has_lines=distinct["lines"].null_count == 0)
        innermost = np.where(stacks.depths > 0, stacks.offsets[:-1], len(numbers))
        lines = appended(numbers, self._line_numbers[NO_LINE])[innermost]
        empty = np.flatnonzero(stacks.depths == 0)
        positions, reasons = reasons_of(samples)
        return Located(
            samples,
            counts_of(samples),
            weights_of(samples),
            to_numpy(samples["waiting"], False),
            sites.idle.among(samples, distinct, stack_numbers),
            np.array([self._reason_numbers[reason] for reason in reasons])[positions],
            lines[stack_numbers],
            stack_numbers,
            (appended(stacks.rows, empty), appended(numbers, lines[empty])),
        )

    def _number_of(self, line: Line) -> int:
        return self._line_numbers[Line(line.name) if self._by_name else line]


class _Sites:
    """What one trace's sites mean for its samples."""

    def __init__(self, source: Source, number_of: Callable[[Line], int]) -> None:
        self._number_of, self._known = number_of, functools.cache(self._number_frame)
        table = source.table("sites")
        self.rows, self._site_lines = table.to_pylist(), SiteLines(table)
        is_folded = np.array([row["category"] in _CALLED_BY_OWN_CODE for row in self.rows], bool)
        self._has_no_own_line = self._site_lines.is_native | is_folded
        self.idle = IdleSamples(source, self._site_lines)

    def with_lines(self, samples: pa.RecordBatch) -> Stacks:
        """The frames that time is charged to. A stack with no such frame keeps its innermost."""
        stacks = self._site_lines.running(samples)
        is_kept = ~self._has_no_own_line[stacks.sites]
        has_none = (stacks.innermost(is_kept) < 0) & (stacks.depths > 0)
        is_kept[stacks.offsets[:-1][has_none]] = True
        return stacks.only(is_kept)

    def numbers_of(self, stacks: Stacks, has_lines: bool) -> NumpyArray:
        """The number of each frame's line. Without `has_lines`, each site is one line."""
        lines = stacks.lines.clip(0, 2**31 - 1)
        frames = stacks.sites.astype(np.int64) << 32 | has_lines << 31 | lines
        encoded = to_arrow(frames).dictionary_encode()
        numbers = np.fromiter(map(self._known, to_numpy(encoded.dictionary).tolist()), np.int64)
        return numbers.take(to_numpy(encoded.indices))

    def _number_frame(self, frame: int) -> int:
        site, has_lines, line = self.rows[frame >> 32], frame >> 31 & 1, frame & 2**31 - 1
        function_line = site["line"] if has_lines else None
        return self._number_of(Line(site["name"] or "", site["file"], line or None, function_line))


def _hashes(stacks: Stacks) -> NumpyArray:
    """64 bits for each row, which tell its stack from all others."""
    levels = np.arange(len(stacks.sites)) - np.repeat(stacks.offsets[:-1], stacks.depths)
    frames = hash_combine(stacks.sites.astype(np.int64) << 32 ^ stacks.lines, levels)
    sums = appended(np.uint64(0), np.cumsum(frames))
    return np.diff(sums[stacks.offsets])
