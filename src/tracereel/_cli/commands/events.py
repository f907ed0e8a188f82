"""`tracereel events`."""

import itertools
import json
from collections.abc import Container, Sequence
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import open_trace
from tracereel._cli.terminal import say
from tracereel._util.wording import printable

ARGUMENTS = (
    Argument("trace", "TRACE", "A CTF trace, or one converted from CTF."),
    Argument(
        "--name", "NAME", "Only this event: a name or a pattern. Repeatable.", action="append"
    ),
    options.MATCH,
    options.TOP,
    options.FORMAT,
    *options.TIMES,
    options.STRICT,
)


def events(
    trace: str,
    name: Sequence[str] = (),
    match: str | None = None,
    top: int | None = None,
    output: str = "table",
    strict: bool = False,
    **times: Any,
) -> None:
    from tracereel._cli.rows import print_data, row_limit

    limit = row_limit(top, output, None)
    with open_trace(trace, strict=strict) as opened:
        rows = itertools.islice(opened._events_in_order(name, match, **times), limit)
        if output != "table":
            print_data(output, ("ts_ns", "name", "stream", "fields"), rows)
        else:
            in_hex = {
                event: {field.name for field in schema if field.metadata == {b"base": b"16"}}
                for event, schema in opened._event_schemas().items()
            }
            for time, event, _, fields in rows:
                print(printable(_line(time, event, fields, in_hex[event])))
        if not opened._event_schemas():
            say(f"{trace} has no raw events, as CTF traces do; `tracereel sql` shows its tables.")


def _line(time: int | None, name: str, fields: dict[str, Any], in_hex: Container[str]) -> str:
    from tracereel._cli.rows import for_json

    def shown(field: str, value: Any) -> str:
        if type(value) is int:
            return hex(value) if field in in_hex else str(value)
        return json.dumps(for_json(value), ensure_ascii=False, separators=(",", ":"))

    seconds = "-"
    if time is not None:
        seconds = "{}{}.{:09}".format("-" if time < 0 else "", *divmod(abs(time), 10**9))
    return " ".join([seconds, name, *(f"{f}={shown(f, value)}" for f, value in fields.items())])
