"""An event's name, source location and args, which may all be interned."""

import json
from contextlib import suppress
from typing import Any

from tracereel.formats._perfetto.fields import Annotation, Event, Interned, Location
from tracereel.formats._perfetto.sequences import State
from tracereel.formats._shared.protobuf.decoding import Message, double, text_of
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.events import Label

LABEL_FIELDS = (
    *(Event.NAME, Event.NAME_IID, Event.CATEGORY, Event.CATEGORY_IID),
    *(Event.LOCATION, Event.LOCATION_IID),
)
ARGS_FIELDS = (Event.ANNOTATION, Event.LOG)
DEEPEST = 100
_MOST_LABELS = 4096


def label_of(event: Message, state: State, legacy_name_iid: int) -> Label:
    """The label of an event that has only its LABEL_FIELDS. The state remembers it."""
    key = event.data, legacy_name_iid
    if key not in state.labels:
        if len(state.labels) == _MOST_LABELS:
            state.labels.clear()
        state.labels[key] = _label(event, state, legacy_name_iid)
    return state.labels[key]


def _label(event: Message, state: State, legacy_name_iid: int) -> Label:
    iid = event.integer(Event.NAME_IID) or legacy_name_iid
    name = state.text(Interned.NAME, iid) if iid else event.text(Event.NAME)
    categories = [state.text(Interned.CATEGORY, iid) for iid in event.integers(Event.CATEGORY_IID)]
    categories += [text_of(value) for number, value in event.fields if number == Event.CATEGORY]
    place = state.interned.get((Interned.LOCATION, event.integer(Event.LOCATION_IID)))
    place = place or event.child(Event.LOCATION)
    line = place.signed(Location.LINE) if Location.LINE in place else None
    category = ",".join(filter(None, categories)) or None
    function, file = place.text(Location.FUNCTION), place.text(Location.FILE)
    return Label(name, category, function, file, line)


def args_of(event: Message, state: State, is_roundtrip: bool) -> str | None:
    """An event's annotations and log message, as an object of JSON."""
    annotations = event.children(Event.ANNOTATION)
    is_single = len(annotations) == 1
    if is_roundtrip and is_single and annotations[0].text(Annotation.NAME) == roundtrip.ARGS:
        text = annotations[0].text(Annotation.JSON) or ""
        if not isinstance(json.loads(text), dict):
            raise ValueError("its args are no object")
        return text
    args = _entries(annotations, state, 0)
    if Event.LOG in event:
        args["message"] = state.text(Interned.LOG_BODY, event.child(Event.LOG).integer(2))
    return json.dumps(args, separators=(",", ":")) if args else None


def _entries(annotations: list[Message], state: State, depth: int) -> dict[str, Any]:
    def name(entry: Message) -> str:
        interned = state.text(Interned.ANNOTATION_NAME, entry.integer(Annotation.NAME_IID))
        return entry.text(Annotation.NAME) or interned or ""

    return {name(entry): _value(entry, state, depth) for entry in annotations}


def _value(annotation: Message, state: State, depth: int) -> Any:
    if depth > DEEPEST:
        raise ValueError("its annotations nest too deeply")
    for number, _ in annotation.fields:
        match number:
            case Annotation.BOOLEAN:
                return bool(annotation.integer(number))
            case Annotation.UNSIGNED:
                return annotation.integer(number)
            case Annotation.INTEGER:
                return annotation.signed(number)
            case Annotation.DOUBLE:
                return double(annotation.integer(number))
            case Annotation.POINTER:
                return hex(annotation.integer(number))
            case Annotation.TEXT:
                return annotation.text(number)
            case Annotation.TEXT_IID:
                return state.text(Interned.ANNOTATION_TEXT, annotation.integer(number))
            case Annotation.JSON:
                with suppress(ValueError, RecursionError):
                    return json.loads(annotation.text(number) or "")
                return annotation.text(number)
            case Annotation.ENTRY:
                return _entries(annotation.children(number), state, depth + 1)
            case Annotation.ITEM:
                return [_value(item, state, depth + 1) for item in annotation.children(number)]
            case Annotation.NESTED:
                return _nested(annotation.child(number), depth + 1)
    return None


def _nested(value: Message, depth: int) -> Any:
    """The older form of dictionaries and arrays."""
    if depth > DEEPEST:
        raise ValueError("its annotations nest too deeply")
    kind, keys, values, items, integer, number, boolean, text = range(1, 9)
    if value.integer(kind) == 1:
        names = (text_of(key) for field, key in value.fields if field == keys)
        entries = zip(names, value.children(values), strict=False)
        return {name: _nested(entry, depth + 1) for name, entry in entries}
    if value.integer(kind) == 2:
        return [_nested(item, depth + 1) for item in value.children(items)]
    if number in value:
        return double(value.integer(number))
    if boolean in value:
        return bool(value.integer(boolean))
    return value.signed(integer) if integer in value else value.text(text)
