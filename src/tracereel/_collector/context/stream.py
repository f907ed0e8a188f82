"""What the notes of context mean. The probe's `rows.c` says how a row begins and ends."""

from typing import Annotated

from tracereel._collector.context.columns import http_call_columns, request_columns, route_columns
from tracereel._collector.notes import Count, Id, Int32, Ticks
from tracereel._collector.statements import mask_statement
from tracereel._collector.streams import Stream
from tracereel._model.rows import Row

#: A status or a port, or 0 for none.
Short = Annotated[int, range(2**16)]

_LONGEST_MODULE_NAME = 1000
_HTTPS_PORT = 443


class ContextStream(Stream):
    """The part of a thread's stream that takes those notes. `number` is always a row's."""

    def on_request(
        self, number: Count, request: Count, method: str, path: str, script_name: str | None
    ) -> None:
        row = request_columns(method, path, script_name)
        row |= route_columns(row["method"], None, None)
        row["id"] = self.process.rows.request_id(request)
        self._begin(number, "requests", row)

    def on_route(self, number: Count, mount: str | None, route: str | None) -> None:
        self.process.rows.set_route(number, mount, route)

    def on_work(self, number: Count, request: Count, task: Id) -> None:
        row = {"request": self.process.rows.request_id(request), "task": task or None}
        self._begin(number, "request_work", row)

    def on_query(
        self, number: Count, request: Count, file: str | None, line: Int32, sql: str | None
    ) -> None:
        row = self._cause(request, file, line)
        if sql is not None:
            row["name"], row["text"] = mask_statement(sql)
        self._begin(number, "queries", row)

    def on_statement(self, number: Count, sql: str) -> None:
        self.process.rows.set_statement(number, sql)

    def on_http_call(
        self,
        number: Count,
        request: Count,
        file: str | None,
        line: Int32,
        method: str,
        scheme: str | None,
        default_port: Short,
        authority: str,
        port: Short,
        target: str,
    ) -> None:
        scheme = scheme or ("https" if default_port == _HTTPS_PORT else "http")
        row = http_call_columns(method, scheme, authority, port, target)
        self._begin(number, "http_calls", row | self._cause(request, file, line))

    def on_import(self, number: Count, file: str | None, line: Int32, name: str) -> None:
        row = {"name": name[:_LONGEST_MODULE_NAME], "file": file, "line": _if_known(line)}
        self._begin(number, "imports", row)

    def on_row_end(
        self,
        number: Count,
        status: Short = 0,
        mount: str | None = None,
        route: str | None = None,
        ticks: Ticks = 0,  # if it had to wait for room in the pool
    ) -> None:
        time_ns = self.stack.time
        if ticks:
            time_ns = min(time_ns, self.process.line.to_ns(ticks))
        self.process.rows.end(number, time_ns, status, mount, route)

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

    def _cause(self, request: int, file: str | None, line: int) -> Row:
        request_id = self.process.rows.request_id(request)
        return {"request": request_id, "file": file, "line": _if_known(line)}

    def _begin(self, number: int, table: str, row: Row) -> None:
        row["track"], row["start_ns"] = self.stack.track, self.stack.time
        self.process.rows.begin(number, table, row)


def _if_known(line: int) -> int | None:
    return line if line > 0 else None
