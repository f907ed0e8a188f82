"""Reading and checking `tracereel.json`."""

import json
import os
from typing import Any, NamedTuple

from tracereel._errors import FormatError
from tracereel._model.limits import check_nesting, is_valid_range
from tracereel._model.rows import TimeRange
from tracereel.formats._parquet import MANIFEST, VERSION

_KINDS = {int: "an integer", str: "a text", list: "a list", dict: "an object", type(None): "null"}


class Entry(NamedTuple):
    """What the manifest says of one trace."""

    number: int
    label: str | None
    metadata: dict[str, Any]
    span: TimeRange | None
    #: How many each table has.
    rows: dict[str, int]
    #: The dataset of each name of raw events.
    events: dict[str, str]
    zones_bytes: int | None


class _Damage(Exception):
    """The manifest breaks its layout."""


def read_manifest(folder: str, name: str) -> list[Entry]:
    try:
        manifest = _load(os.path.join(folder, MANIFEST))
        if (version := _field(manifest, "version", int)) > VERSION:
            raise FormatError(f"{name}: its layout is version {version}; upgrade tracereel")
        if not (parts := _field(manifest, "parts", list)):
            raise _Damage("`parts` is empty")
        return list(map(_entry, parts))
    except _Damage as error:
        raise FormatError(f"{name}: its {MANIFEST} is damaged: {error}") from error


def _load(path: str) -> Any:
    with open(path, encoding="utf-8-sig") as file:
        try:
            return check_nesting(json.load(file))
        except (ValueError, RecursionError) as error:
            raise _Damage(error) from error


def _entry(part: Any) -> Entry:
    span = _field(part, "span", list, type(None))
    if span and list(map(type, span)) != [int, int]:
        raise _Damage("`span` must be two integers")
    rows, events = _field(part, "rows", dict), _field(part, "events", dict)
    if any(type(count) is not int for count in rows.values()):
        raise _Damage("each value of `rows` must be an integer")
    if not all(map(_is_text, [*events, *events.values()])):
        raise _Damage("each key and value of `events` must be a text of valid Unicode")
    return Entry(
        _field(part, "number", int),
        _field(part, "trace", str, type(None)),
        _field(part, "metadata", dict),
        (span[0], span[1]) if span and is_valid_range((span[0], span[1])) else None,
        rows,
        events,
        _field(part, "zones_bytes", int, type(None)) if "zones_bytes" in part else None,
    )


def _field(values: Any, key: str, *kinds: type) -> Any:
    if not isinstance(values, dict) or key not in values:
        raise _Damage(f"`{key}` is missing")
    if type(values[key]) not in kinds:
        raise _Damage(f"`{key}` must be {' or '.join(_KINDS[kind] for kind in kinds)}")
    return values[key]


def _is_text(value: Any) -> bool:
    """JSON can spell half of a surrogate pair, which Arrow refuses."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value
