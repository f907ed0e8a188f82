"""`tracereel events`."""

import itertools
import json
from collections.abc import Container, Sequence
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import reading
from tracereel._cli.terminal import printable, say

ARGUMENTS = (
    Argument("trace", "TRACE", "A CTF trace, or one converted from CTF."),
    Argument(
        "--name", "NAME", "Only this event: a name or a pattern. Repeatable.", action="append"
    ),
    options.MATCH,
    options.TOP,
    options.FORMAT,
    options.SINCE,
    options.UNTIL,
    options.STRICT,
)


def events(
    trace: str,
    name: Sequence[str] = (),
    match: str | None = None,
    top: int = 0,
    output: str = "table",
    strict: bool = False,
    **selection: Any,
) -> None:
    from tracereel._analysis.ranking import check_top
    from tracereel._analysis.raw_events import chosen_names, in_order
    from tracereel._cli.rows import print_data
    from tracereel._model.selection import select

    check_top(top)
    with reading(trace, strict) as whole:
        source = select(whole, **selection)
        rows = itertools.islice(in_order(source, chosen_names(source, name, match)), top or None)
        if output != "table":
            print_data(output, ("ts_ns", "name", "stream", "fields"), rows)
        else:
            in_hex = {
                event: {field.name for field in schema if field.metadata == {b"base": b"16"}}
                for event, schema in source.event_schemas().items()
            }
            for time, event, _, fields in rows:
                print(printable(_line(time, event, fields, in_hex[event])))
        if not source.event_schemas():
            say(f"{trace} has no raw events, as CTF traces do; `tracereel sql` shows its tables.")


def _line(time: int | None, name: str, fields: dict[str, Any], in_hex: Container[str]) -> str:
    from tracereel._cli.rows import plain

    def shown(field: str, value: Any) -> str:
        if type(value) is int:
            return hex(value) if field in in_hex else str(value)
        return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))

    seconds = (
        "-" if time is None else "{}{}.{:09}".format("-" * (time < 0), *divmod(abs(time), 10**9))
    )
    return " ".join([seconds, name, *(f"{f}={shown(f, value)}" for f, value in fields.items())])
