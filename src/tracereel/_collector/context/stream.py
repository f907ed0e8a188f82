"""What the notes of context mean. The probe's `rows.c` says how a row begins and ends."""

from typing import Annotated

from tracereel._collector.context.columns import http_call_columns, request_columns, route_columns
from tracereel._collector.notes import Count, Id, Int32, Ticks
from tracereel._collector.process_state import ProcessState
from tracereel._collector.streams import Stream

#: A status or a port, or 0 for none.
Short = Annotated[int, range(2**16)]
#: 0 if it is not known.
Line = Annotated[int, range(2**31)]

_LONGEST_MODULE_NAME = 1000
_HTTPS_PORT = 443


class ContextStream(Stream):
    """The part of a thread's stream that takes those notes. `number` is always a row's.

    A note that begins a row comes here only if `RowLoops.begin_again` knows none like it.
    """

    def __init__(self, process: ProcessState, number: int, track: int) -> None:
        super().__init__(process, number, track)
        self.stack.rows = process.rows

    def on_request(
        self, number: Id, request: Count, method: str, path: str, script_name: str | None
    ) -> None:
        text, method, path = request_columns(method, path, script_name)
        name, route = route_columns(method, None, None)
        id_ = self.process.rows.request_id(request)
        self._begin(number, "requests", (name, route, id_, text, method, path))

    def on_route(self, number: Id, mount: str | None, route: str | None) -> None:
        self.process.rows.set_route(number, mount, route)

    def on_work(self, number: Id, request: Count, task: Id) -> None:
        self._begin(number, "request_work", (self.process.rows.request_id(request), task or None))

    def on_query(
        self, number: Id, request: Count, file: str | None, line: Line, sql: str | None
    ) -> None:
        rows = self.process.rows
        name, text = (None, None) if sql is None else rows.mask(sql)
        self._begin(number, "queries", (name, text, rows.request_id(request), file, line or None))

    def on_statement(self, number: Id, sql: str) -> None:
        self.process.rows.set_statement(number, sql)

    def on_http_call(
        self,
        number: Id,
        request: Count,
        file: str | None,
        line: Line,
        method: str,
        scheme: str | None,
        default_port: Short,
        authority: str,
        port: Short,
        target: str,
    ) -> None:
        scheme = scheme or ("https" if default_port == _HTTPS_PORT else "http")
        name, text = http_call_columns(method, scheme, authority, port, target)
        request_id = self.process.rows.request_id(request)
        self._begin(number, "http_calls", (name, text, request_id, file, line or None))

    def on_import(self, number: Id, file: str | None, line: Line, name: str) -> None:
        self._begin(number, "imports", (name[:_LONGEST_MODULE_NAME], file, line or None))

    def on_row_end(
        self,
        number: Id,
        status: Short,
        mount: str | None,
        route: str | None,
        ticks: Ticks = 0,  # if it ended before the note was sent
    ) -> None:
        time_ns = self.stack.time
        if ticks:
            time_ns = min(time_ns, self.process.line.to_ns(ticks))
        self.process.rows.set_route(number, mount, route)
        self.process.rows.end(number, time_ns, status)

    def on_collection(self, start_ticks: Ticks, generation: Int32, collected: Count) -> None:
        start_ns = min(self.process.line.to_ns(start_ticks), self.stack.time)
        self.tables.add(
            "collections",
            track=self.stack.track,
            start_ns=start_ns,
            dur_ns=self.stack.time - start_ns,
            generation=generation,
            collected=collected,
        )

    def _begin(self, number: int, table: str, values: tuple[object, ...]) -> None:
        """`values` are those of the table's `BEGIN_COLUMNS` that follow `start_ns`."""
        self.process.rows.running[number] = table, (self.stack.track, self.stack.time, *values)
