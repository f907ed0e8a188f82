"""Which lines of source code samples were taken at, for the reports of lines, waits and locks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code import roles
from tracereel._analysis.own_code.imports import Imports
from tracereel._analysis.own_code.stacks import StackFolder
from tracereel._columnar.arrays import rebatch
from tracereel._columnar.lookup import hash_combine
from tracereel._model.columns import NumpyArray, filter_rows, take, to_numpy
from tracereel._model.samples import (
    SiteLines,
    Stacks,
    counts_of,
    has_reason,
    stacks_of,
    usual_interval_ns,
    waits_for_outside,
    weights_of,
)
from tracereel._model.source import Source
from tracereel._util.ids import Interner
from tracereel._util.parallel import cancellable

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
    #: The number of its innermost line.
    lines: NumpyArray
    #: Which of the batch's distinct stacks it has.
    stacks: NumpyArray
    #: Each distinct stack with each distinct line in it, as two arrays.
    stack_lines: tuple[NumpyArray, NumpyArray]


class LineFinder:
    """Gives each line a number, which is the same in all traces."""

    def __init__(self, by: str) -> None:
        self._by_name = by == "name"
        self.lines: list[Line] = []
        self._numbers = Interner[Line](on_new=lambda line, _: self.lines.append(line))

    def located(self, source: Source) -> Iterator[Located]:
        trace = None
        for samples in rebatch(cancellable(source.batches("samples")), _BATCH_BYTES):
            # Tracy takes a sample at each context switch, and that stands for no time.
            is_waiting = to_numpy(samples["waiting"], False)
            samples = filter_rows(samples, ~is_waiting | to_numpy(samples["weight_ns"].is_valid()))
            if len(samples):
                trace = trace or _Sites(source)
                yield self._locate(samples, trace)

    def _locate(self, samples: pa.RecordBatch, sites: "_Sites") -> Located:
        is_passive, waits_for_lock = waits_for_outside(samples), has_reason(samples, "lock")
        keys = hash_combine(_hashes(stacks_of(samples)), is_passive)
        _, first_rows, stack_numbers = np.unique(keys, return_index=True, return_inverse=True)
        distinct = take(samples, first_rows)
        stacks = sites.with_lines(distinct)
        numbers = self._number_frames(stacks, sites, has_lines=distinct["lines"].null_count == 0)
        innermost = np.where(stacks.depths > 0, stacks.offsets[:-1], len(numbers))
        lines = np.append(numbers, self._numbers[NO_LINE])[innermost]
        pairs = np.unique(
            np.append(stacks.rows << 32 | numbers, np.arange(len(lines)) << 32 | lines)
        )
        is_idle = sites.is_idle(distinct, is_passive[first_rows])[stack_numbers]
        return Located(
            samples,
            counts_of(samples),
            weights_of(samples, usual_interval_ns(samples)),
            to_numpy(samples["waiting"], False),
            is_passive & (is_idle | waits_for_lock),
            lines[stack_numbers],
            stack_numbers,
            (pairs >> 32, pairs & 0xFFFFFFFF),
        )

    def _number_frames(self, stacks: Stacks, sites: "_Sites", has_lines: bool) -> NumpyArray:
        frames = stacks.sites.astype(np.int64) << 32 | stacks.lines.clip(0, 2**31 - 1)
        distinct, positions = np.unique(frames, return_inverse=True)
        numbers = []
        for frame in distinct.tolist():
            site, line = sites.rows[frame >> 32], frame & 0xFFFFFFFF
            place = site["file"], line or None, site["line"] if has_lines else None
            numbers.append(self._numbers[Line(site["name"] or "", *[] if self._by_name else place)])
        return np.array(numbers, np.int64)[positions]


class _Sites:
    """What one trace's sites mean for its samples."""

    def __init__(self, source: Source) -> None:
        table = source.table("sites")
        self.rows, self._site_lines = table.to_pylist(), SiteLines(table)
        is_folded = np.array([row["category"] in _CALLED_BY_OWN_CODE for row in self.rows], bool)
        self._has_no_own_line = self._site_lines.is_native | is_folded
        own_code = roles.Roles(source, (), ())
        self._folder = StackFolder(own_code, Imports(source, own_code))
        waits = [site["id"] for site in own_code.sites if site["category"] == roles.WAIT]
        idle = [site["id"] for site in own_code.sites if site["category"] == roles.IDLE]
        self._idle_sites = np.array(waits + idle)

    def with_lines(self, samples: pa.RecordBatch) -> Stacks:
        """The frames that time is charged to. A stack with no such frame keeps its innermost."""
        stacks = self._site_lines.running(samples)
        is_kept = ~self._has_no_own_line[stacks.sites]
        has_none = (stacks.innermost(is_kept) < 0) & (stacks.depths > 0)
        is_kept[stacks.offsets[:-1][has_none]] = True
        return stacks.only(is_kept)

    def is_idle(self, samples: pa.RecordBatch, is_passive: NumpyArray) -> NumpyArray:
        """Whether the own-code view ends a stack with idling, or with a wait for other threads."""
        found = []
        for folded in map(stacks_of, self._folder.fold(filter_rows(samples, is_passive))):
            innermost = np.append(folded.sites, -1)[folded.offsets[:-1]]
            found.append(np.isin(innermost, self._idle_sites) | (folded.depths == 0))
        is_idle = np.zeros(len(samples), np.bool_)
        is_idle[is_passive] = np.concatenate([is_idle[:0], *found])
        return is_idle


def _hashes(stacks: Stacks) -> NumpyArray:
    """64 bits for each row, which tell its stack from all others."""
    levels = np.arange(len(stacks.sites)) - np.repeat(stacks.offsets[:-1], stacks.depths)
    frames = hash_combine(stacks.sites.astype(np.int64) << 32 ^ stacks.lines, levels)
    sums = np.append(np.uint64(0), np.cumsum(frames))
    return np.diff(sums[stacks.offsets])


def sums_by(keys: list[NumpyArray], *amounts: NumpyArray) -> list[list[int]]:
    """For each distinct combination of keys: those, and then the sum of each amount."""
    _, first_rows, groups = np.unique(hash_combine(*keys), return_index=True, return_inverse=True)
    sums = np.zeros((len(amounts), len(first_rows)), np.int64)
    for total, amount in zip(sums, amounts, strict=True):
        np.add.at(total, groups, amount)
    return list(np.vstack([*(key[first_rows] for key in keys), sums]).T.tolist())
