"""Reading and checking `tracereel.json`."""

import json
import os
from typing import Any, NamedTuple

from tracereel._errors import FormatError
from tracereel._model.checks import Malformed
from tracereel._model.limits import check_nesting, is_valid_range
from tracereel._model.metadata import Metadata
from tracereel._model.rows import TimeRange
from tracereel.formats._parquet import MANIFEST, VERSION

_KINDS = {int: "an integer", str: "a text", list: "a list", dict: "an object", type(None): "null"}


class Entry(NamedTuple):
    """What the manifest says of one trace."""

    number: int
    label: str | None
    metadata: Metadata
    time_range: TimeRange | None
    #: How many rows each table has.
    rows: dict[str, int]
    #: The dataset of each name of raw events.
    events: dict[str, str]
    #: The size of its file of zones, which shows whether another tool has rewritten that.
    zones_bytes: int | None


def read_manifest(folder: str, name: str) -> list[Entry]:
    try:
        manifest = _load(os.path.join(folder, MANIFEST))
        if (version := _field(manifest, "version", int)) > VERSION:
            raise FormatError(f"{name}: its layout is version {version}; upgrade tracereel")
        if not (entries := _field(manifest, "parts", list)):
            raise Malformed("`parts` is empty")
        return list(map(_parse_entry, entries))
    except Malformed as error:
        raise FormatError(f"{name}: its {MANIFEST} is damaged: {error}") from error


def _load(path: str) -> Any:
    with open(path, encoding="utf-8-sig") as file:
        try:
            return check_nesting(json.load(file))
        except (ValueError, RecursionError) as error:
            raise Malformed(error) from error


def _parse_entry(entry: Any) -> Entry:
    times = _field(entry, "span", list, type(None))
    if times and list(map(type, times)) != [int, int]:
        raise Malformed("`span` must be two integers")
    rows, events = _field(entry, "rows", dict), _field(entry, "events", dict)
    if any(type(count) is not int for count in rows.values()):
        raise Malformed("each value of `rows` must be an integer")
    if not all(map(_is_text, [*events, *events.values()])):
        raise Malformed("each key and value of `events` must be a text of valid Unicode")
    return Entry(
        _field(entry, "number", int),
        _field(entry, "trace", str, type(None)),
        _field(entry, "metadata", dict),
        tuple(times) if times and is_valid_range(times) else None,
        rows,
        events,
        _field(entry, "zones_bytes", int, type(None)) if "zones_bytes" in entry else None,
    )


def _field(values: Any, key: str, *kinds: type) -> Any:
    if not isinstance(values, dict) or key not in values:
        raise Malformed(f"`{key}` is missing")
    if type(values[key]) not in kinds:
        raise Malformed(f"`{key}` must be {' or '.join(_KINDS[kind] for kind in kinds)}")
    return values[key]


def _is_text(value: Any) -> bool:
    """Whether it is valid Unicode. JSON can spell half of a surrogate pair, which Arrow refuses."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value
