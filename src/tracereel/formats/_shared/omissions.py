"""What a writer had to change or leave out, said once at its end."""

import warnings
from collections import Counter
from collections.abc import Collection
from typing import SupportsInt

import pyarrow as pa

from tracereel._errors import TraceWarning
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.earlier_calls import which_began_earlier
from tracereel._model.rows import TOTALS_TABLES
from tracereel._model.schemas import ANNOTATION_TABLES, SCHEMAS, UNTIMED_TABLES
from tracereel._model.source import Source

EARLIER_CALLS = "calls that began earlier"


class Omissions:
    def __init__(self) -> None:
        self._changes: list[str] = []
        self._left_out: Counter[str] = Counter()

    def changed(self, text: str) -> None:
        self._changes.append(text)

    def left_out(self, what: str, count: SupportsInt) -> None:
        self._left_out[what] += int(count)

    def keep_quiet_about(self, what: str) -> None:
        del self._left_out[what]

    def left_out_rows(self, source: Source, whole: Collection[str], **kept: int) -> None:
        """Count the rows of the timed tables, except the `whole` ones and those that were kept."""
        for table in SCHEMAS:
            if table not in (*UNTIMED_TABLES, *ANNOTATION_TABLES, *whole):
                count = max(0, rows_to_mention(source, table) - kept.get(table, 0))
                self.left_out(rows_called(table), count)

    def moved_overlapping_zones(self, count: int, destination: str) -> None:
        """For a format whose zones must nest. `destination` is its word for tracks."""
        if count:
            self.changed(
                f"{count:,} of the zones overlap others without nesting, and were moved to further"
                f" {destination}, with what is inside them"
            )

    def origin_for(self, start_ns: int) -> int:
        """What to subtract from every time, in a format that has no negative ones."""
        if start_ns < 0:
            self.changed(f"its times were negative, and are {-start_ns:,} ns later")
        return min(0, start_ns)

    def finished_zones(self, zones: pa.RecordBatch) -> pa.RecordBatch:
        """The zones that ended, for a format that has neither open zones nor texts and args."""
        is_finished = to_numpy(zones.column("finished"))
        is_earlier = which_began_earlier(zones)
        self.left_out(EARLIER_CALLS, is_earlier.sum())
        self.left_out("zones that never ended", (~is_finished & ~is_earlier).sum())
        zones = zones if is_finished.all() else zones.filter(to_arrow(is_finished))
        for name, what in (("text", "texts of zones"), ("args", "args of zones")):
            self.left_out(what, len(zones) - zones.column(name).null_count)
        return zones

    def warn(self, path: str) -> None:
        texts = list(self._changes)
        if left_out := ", ".join(f"{n:,} {what}" for what, n in self._left_out.items() if n):
            texts.append(f"left out: {left_out}")
        for text in texts:
            warnings.warn(f"{path}: {text}", TraceWarning, stacklevel=2)


def rows_to_mention(source: Source, table: str) -> int:
    """How many of a table's rows a writer warns of, if it leaves them all out.

    Every recording has samples and stacks with `lines`, unasked. A warning about those would come
    with every conversion, and hide the ones that matter.
    """
    if table in ("samples", "stacks"):
        return sum(batch["lines"].null_count for batch in source.batches(table))
    if table == "left_out_zones" and source.checked_metadata.keeps_slow:
        return sum(int(to_numpy(batch["count"]).sum()) for batch in source.batches(table))
    # The other totals say more about the same calls.
    return 0 if table in (*TOTALS_TABLES, "kept_ranges") else source.row_count(table)


def rows_called(table: str) -> str:
    return "calls that --keep-slow has only in totals" if table == "left_out_zones" else table
