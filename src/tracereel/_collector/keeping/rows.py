"""Holding back and sifting the rows of context, marks and switches."""

import operator
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from tracereel._collector.keeping.ranges import KeptRanges
from tracereel._collector.keeping.totals import Totals
from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row, time_range_of_row
from tracereel.formats._reel.running_rows import BEGIN_COLUMNS, END_COLUMNS

ContextRow = tuple[Any, ...]

_CONTEXT_TABLES = ("requests", "queries", "http_calls", "request_work")
_OTHER_TABLES = ("instants", "counters", "switches")
_FIRST_ERROR = 500


def columns_getter(table: str, names: str) -> "operator.itemgetter[Any]":
    """Gives those columns of a row of context."""
    columns = [*BEGIN_COLUMNS[table], *END_COLUMNS[table]]
    return operator.itemgetter(*map(columns.index, names.split()))


def running_rows(process: TracedProcess, table: str) -> list[ContextRow]:
    """They have only the columns of their begin."""
    return [values for own, values in process.state.rows.running.values() if own == table]


_REQUEST = columns_getter("requests", "start_ns dur_ns finished name id status")
_TIMES = {t: columns_getter(t, "start_ns dur_ns") for t in _CONTEXT_TABLES}
_OF_REQUEST = {t: columns_getter(t, "start_ns dur_ns request") for t in _CONTEXT_TABLES[1:]}
_PLACE = {t: columns_getter(t, "finished name file line") for t in ("queries", "http_calls")}
_STATUS = columns_getter("http_calls", "status")


class HeldRows:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._context: dict[str, list[ContextRow]] = {table: [] for table in _CONTEXT_TABLES}
        self._others: dict[str, list[Row]] = {table: [] for table in _OTHER_TABLES}

    def __len__(self) -> int:
        return sum(map(len, self._context.values())) + sum(map(len, self._others.values()))

    def take_new(self) -> list[ContextRow]:
        """Take over those that have ended in this round. Returns its requests."""
        requests = self._tables.context_rows.get("requests", [])
        for table, tuples in self._context.items():
            tuples += self._tables.context_rows.pop(table, ())
        for table, rows in self._others.items():
            rows += self._tables.take_rows(table)
        return requests

    def time_of_latest(self, count: int) -> int:
        """The first time from which on at most `count` of them ended."""
        if len(self) <= count:
            return 0
        ends = [sum(_TIMES[t](row)) for t, rows in self._context.items() for row in rows]
        ends += [_times(row)[1] for rows in self._others.values() for row in rows]
        return int(sorted(ends)[-count - 1] + 1)

    def since(self, time_ns: int) -> Iterator[tuple[str, list[ContextRow] | list[Row]]]:
        """By table, those that ended from this time on."""
        for table, tuples in self._context.items():
            yield table, [row for row in tuples if sum(_TIMES[table](row)) >= time_ns]
        for table, rows in self._others.items():
            yield table, [row for row in rows if _times(row)[1] >= time_ns]

    def sift(
        self, horizon_ns: int, ranges: KeptRanges, running: Collection[int], totals: Totals
    ) -> Iterator[tuple[str, list[ContextRow] | list[Row]]]:
        """By table, those to keep of the rows that ended before the horizon.

        A request's rows share its fate, so that its queries can be counted. `running` has the
        ids of the running requests that may yet be left out.
        """
        ended, self._context["requests"] = self._context["requests"], []
        kept, left_out, undecided, kept_ids = [], [], set(running), set()
        for row in ended:
            start_ns, dur_ns, is_finished, _, id_, _ = _REQUEST(row)
            if start_ns + dur_ns >= horizon_ns:
                self._context["requests"].append(row)
                undecided.add(id_)
            elif not is_finished or ranges.touch(start_ns, start_ns + dur_ns):
                kept.append(row)
                kept_ids.add(id_)
            else:
                left_out.append(row)
        yield "requests", kept
        query_counts = Counter[int | None]()
        for table, times_of in _OF_REQUEST.items():
            ended, self._context[table], kept = self._context[table], [], []
            for row in ended:
                start_ns, dur_ns, request = times_of(row)
                if request in kept_ids:
                    kept.append(row)
                elif request in undecided or start_ns + dur_ns >= horizon_ns:
                    self._context[table].append(row)
                elif ranges.touch(start_ns, start_ns + dur_ns) or not _add_up(table, row, totals):
                    kept.append(row)
                elif table == "queries":
                    query_counts[request] += 1
            yield table, kept
        for _, dur_ns, _, name, id_, status in map(_REQUEST, left_out):
            is_error = (status or 0) >= _FIRST_ERROR
            totals.add_row(("requests", name, None, None), dur_ns, is_error, query_counts[id_])
        for table, rows in self._others.items():
            decided = [row for row in rows if _times(row)[1] < horizon_ns]
            rows[:] = [row for row in rows if _times(row)[1] >= horizon_ns]
            kept_rows = [row for row in decided if _is_metric(row) or ranges.touch(*_times(row))]
            totals.counts[table] += len(decided) - len(kept_rows)
            yield table, kept_rows


def _add_up(table: str, row: ContextRow, totals: Totals) -> bool:
    """False for an unfinished row, which totals cannot stand for."""
    if table == "request_work":
        totals.counts[table] += 1
        return True
    is_finished, name, file, line = _PLACE[table](row)
    if is_finished:
        # A call that ended without a status got no answer.
        is_error = table == "http_calls" and (_STATUS(row) or _FIRST_ERROR) >= _FIRST_ERROR
        totals.add_row((table, name, file, line), _TIMES[table](row)[1], is_error)
    return bool(is_finished)


def _is_metric(row: Row) -> bool:
    """Only the counters of `--metrics` say how they add up."""
    return "kind" in row


def _times(row: Row) -> tuple[int, int]:
    return time_range_of_row(row) or (0, 0)
