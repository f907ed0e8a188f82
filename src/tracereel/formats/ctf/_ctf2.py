"""The JSON fragments that are the metadata of CTF 2."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from tracereel._model import checks
from tracereel._model.checks import as_list, as_object, as_text, required, wrong_type
from tracereel.formats.ctf import _types
from tracereel.formats.ctf._types import (
    Array,
    BadMetadata,
    Clock,
    EventClass,
    Location,
    Member,
    Number,
    Role,
    Scope,
    StreamClass,
    Struct,
    Text,
    TraceClass,
    Type,
    Variant,
)

SEPARATOR = "\x1e"
_ROLES = {
    "packet-magic-number": Role.MAGIC,
    "metadata-stream-uuid": Role.UUID,
    "data-stream-class-id": Role.STREAM_CLASS,
    "data-stream-id": Role.STREAM,
    "packet-total-length": Role.TOTAL_SIZE,
    "packet-content-length": Role.CONTENT_SIZE,
    "packet-sequence-number": Role.SEQUENCE,
    "discarded-event-record-counter-snapshot": Role.DISCARDED,
    "packet-end-default-clock-timestamp": Role.END_CLOCK,
    "event-record-class-id": Role.EVENT_CLASS,
    "default-clock-timestamp": Role.CLOCK,
}
_SCOPES = {
    "packet-header": Scope.PACKET_HEADER,
    "packet-context": Scope.PACKET_CONTEXT,
    "event-record-header": Scope.EVENT_HEADER,
    "event-record-common-context": Scope.COMMON_CONTEXT,
    "event-record-specific-context": Scope.SPECIFIC_CONTEXT,
    "event-record-payload": Scope.PAYLOAD,
}
_NUMBERS = {
    "fixed-length-bit-array": "unsigned",
    "fixed-length-bit-map": "unsigned",
    "fixed-length-boolean": "bool",
    "fixed-length-unsigned-integer": "unsigned",
    "fixed-length-signed-integer": "signed",
    "fixed-length-floating-point-number": "float",
    "variable-length-unsigned-integer": "unsigned",
    "variable-length-signed-integer": "signed",
}
_ENCODINGS = {name: name for name in ("utf-8", "utf-16be", "utf-16le", "utf-32be", "utf-32le")}
_BYTE_ORDERS = {"big-endian": True, "little-endian": False}

_Json = dict[str, Any]
_Choice = TypeVar("_Choice")


def parse_fragments(text: str) -> TraceClass:
    parser, line = _Parser(), 1
    for fragment in text.split(SEPARATOR):
        if fragment.strip():
            parser.add(line, fragment)
        line += fragment.count("\n")
    if not parser.has_preamble:
        raise BadMetadata(1, "there is no preamble")
    return parser.trace


class _Parser:
    def __init__(self) -> None:
        self.trace = TraceClass("2")
        self.has_preamble = False
        self._aliases: dict[str, Type] = {}
        self._clocks: dict[str, Clock] = {}
        self._line = 1

    def add(self, line: int, text: str) -> None:
        self._line = line + text[: len(text) - len(text.lstrip())].count("\n")
        try:
            fragment = json.loads(text)
        except json.JSONDecodeError as error:
            raise BadMetadata(line + error.lineno - 1, f"it is not JSON: {error.msg}") from None
        except RecursionError:
            cause = f"types are nested more than {_types.DEEPEST} deep"
            raise BadMetadata(self._line, cause) from None
        except ValueError:
            raise self._fail("a number has too many digits") from None
        try:
            self._fragment(as_object(fragment, "the fragment"))
        except checks.Malformed as error:
            raise self._fail(str(error)) from None

    def _fail(self, cause: str) -> BadMetadata:
        return BadMetadata(self._line, f"in the fragment that begins here, {cause}")

    def _one_of(self, choices: Mapping[str, _Choice], what: str, name: Any) -> _Choice:
        if as_text(name, f"the {what}") not in choices:
            raise self._fail(f"there is no {what} {name!r}")
        return choices[name]

    def _fragment(self, fragment: _Json) -> None:
        kind, line, trace = _string(fragment, "type"), self._line, self.trace
        if (kind == "preamble") == self.has_preamble:
            raise self._fail("the preamble must come first, and once")
        if kind == "preamble":
            extensions = as_object(fragment.get("extensions") or {}, "'extensions'")
            if required(fragment, "version") != 2 or any(extensions.values()):
                raise self._fail("the version is not 2, or needs an extension")
            given = _list(fragment, "uuid", [])
            uuid = (checks.as_integer(n, "a byte of 'uuid'", 0, 256) for n in given)
            self.has_preamble, trace.uuid = True, bytes(uuid) or None
        elif kind == "field-class-alias":
            self._aliases[_string(fragment, "name")] = self._field_class(fragment, "field-class", 0)
        elif kind == "trace-class":
            environment = _object(fragment, "environment", {})
            trace.env = {_as_utf8(k): _environment_value(k, v) for k, v in environment.items()}
            trace.packet_header = self._scope(fragment, "packet-header")
        elif kind == "clock-class":
            offset = _object(fragment, "offset-from-origin", {})
            self._clocks[_string(fragment, "id")] = _types.make_clock(
                line,
                _integer(fragment, "frequency"),
                _integer(offset, "seconds", 0),
                _integer(offset, "cycles", 0),
            )
        elif kind == "data-stream-class":
            scopes = ("packet-context", "event-record-header", "event-record-common-context")
            context, header, common = (self._scope(fragment, name) for name in scopes)
            stream = StreamClass(context, header, common)
            if "default-clock-class-id" in fragment:
                clock_id = fragment["default-clock-class-id"]
                stream.clock = self._one_of(self._clocks, "clock", clock_id)
            trace.add_stream(line, _integer(fragment, "id", 0), stream)
        elif kind == "event-record-class":
            number = _integer(fragment, "id", 0)
            context, payload = (self._scope(fragment, n) for n in ("specific-context", "payload"))
            name = _as_utf8(_string(fragment, "name", f"event {number}"))
            event = EventClass(name, context, payload)
            trace.add_event(line, _integer(fragment, "data-stream-class-id", 0), number, event)
        else:
            raise self._fail(f"there is no type of fragment {kind!r}")

    def _scope(self, fragment: _Json, name: str) -> Struct | None:
        key = f"{name}-field-class"
        found = None if fragment.get(key) is None else self._field_class(fragment, key, 0)
        if found is not None and not isinstance(found, Struct):
            raise self._fail(f"the {name} must be a structure")
        return found

    def _field_class(self, holder: _Json, key: str, holder_depth: int) -> Type:
        given = required(holder, key)
        if not isinstance(given, dict | str):
            raise wrong_type(given, repr(key), "an object or an alias")
        line, depth = self._line, holder_depth + 1
        _types.check_depth(line, depth)
        if isinstance(given, str):
            return self._one_of(self._aliases, "field class alias", given)
        kind = _string(given, "type")
        roles = {self._one_of(_ROLES, "role", name) for name in _list(given, "roles", [])}
        align = _types.check_align(line, _integer(given, "minimum-alignment", 1))
        if kind in _NUMBERS:
            return self._number(given, roles)
        if kind in ("null-terminated-string", "static-length-string", "dynamic-length-string"):
            encoding = self._one_of(_ENCODINGS, "encoding", given.get("encoding", "utf-8"))
            return Text(encoding, None if kind.startswith("null") else self._length(given))
        if kind in ("static-length-blob", "dynamic-length-blob"):
            return Text(None, self._length(given), role=min(roles, default=Role.NONE))
        if kind in ("static-length-array", "dynamic-length-array"):
            element = self._field_class(given, "element-field-class", depth)
            length = self._length(given)
            return Array(element, length, **_types.compound_attributes(line, [element], align))
        if kind == "structure":
            members = []
            for member in _objects(given, "member-classes", []):
                key = _string(member, "name")
                type_ = self._field_class(member, "field-class", depth)
                members.append(Member(_as_utf8(key), key, type_))
            attributes = _types.compound_attributes(line, (m.type for m in members), align)
            return Struct(tuple(members), **attributes)
        if kind in ("variant", "optional"):
            return self._variant(given, depth)
        raise self._fail(f"there is no type of field class {kind!r}")

    def _number(self, given: _Json, roles: set[Role]) -> Number:
        if Role.UUID in roles:
            raise self._fail("a UUID must be a BLOB, and not a number")
        role = max(roles, default=Role.NONE)
        kind, key = _NUMBERS[given["type"]], "mappings" if "mappings" in given else "flags"
        labels = None
        if given.get(key) is not None:
            mappings = _object(given, key)
            labels = {_as_utf8(name): _ranges(mappings, name) for name in mappings}
        common: dict[str, Any] = {
            "role": role,
            "other_roles": tuple(roles - {role}),
            "base": 16 if given.get("preferred-display-base") == 16 or "flags" in given else 10,
            "labels": labels,
            "is_bit_map": "flags" in given,
        }
        if given["type"].startswith("variable"):
            return Number(kind, 0, **common)
        big_endian = self._one_of(_BYTE_ORDERS, "byte order", required(given, "byte-order"))
        usual_order = "last-to-first" if big_endian else "first-to-last"
        return Number(
            kind,
            _types.check_bits(self._line, kind, _integer(given, "length")),
            big_endian,
            reversed_bits=_string(given, "bit-order", usual_order) != usual_order,
            align=_types.check_align(self._line, _integer(given, "alignment", 1)),
            **common,
        )

    def _variant(self, given: _Json, depth: int) -> Variant:
        is_optional = given["type"] == "optional"
        when_true: _Json = {"selector-field-ranges": [[1, 2**64 - 1]]}
        listed = [when_true | given] if is_optional else _objects(given, "options")
        options = []
        for number, option in enumerate(listed):
            name = _as_utf8(_string(option, "name", f"option_{number}"))
            type_ = self._field_class(option, "field-class", depth)
            options.append(Member(name, None, type_, _ranges(option, "selector-field-ranges")))
        selector = self._location(_object(given, "selector-field-location"))
        attributes = _types.compound_attributes(self._line, (option.type for option in options))
        return Variant(tuple(options), selector, is_optional, **attributes)

    def _length(self, given: _Json) -> int | Location:
        if given["type"].startswith("static"):
            return _types.check_count(self._line, "a length", _integer(given, "length"))
        return self._location(_object(given, "length-field-location"))

    def _location(self, given: _Json) -> Location:
        scope = self._one_of(_SCOPES, "origin", given["origin"]) if "origin" in given else None
        path = tuple(
            None if step is None else as_text(step, "a step of 'path'")
            for step in _list(given, "path")
        )
        return Location(scope, path, self._line)


def _property(holder: _Json, key: str, default: Any) -> Any:
    """A member of an object, which is required if `default` is None."""
    return required(holder, key) if default is None else holder.get(key, default)


def _string(holder: _Json, key: str, default: str | None = None) -> str:
    return as_text(_property(holder, key, default), repr(key))


def _integer(holder: _Json, key: str, default: int | None = None) -> int:
    """An integer of any size. `_types` checks its range, knowing what it is for."""
    if type(value := _property(holder, key, default)) is not int:
        raise wrong_type(value, repr(key), "an integer")
    return value


def _list(holder: _Json, key: str, default: list[Any] | None = None) -> list[Any]:
    return as_list(_property(holder, key, default), repr(key))


def _object(holder: _Json, key: str, default: _Json | None = None) -> _Json:
    return as_object(_property(holder, key, default), repr(key))


def _objects(holder: _Json, key: str, default: list[Any] | None = None) -> list[_Json]:
    return [as_object(item, f"an item of {key!r}") for item in _list(holder, key, default)]


def _environment_value(key: str, value: Any) -> int | str:
    if isinstance(value, list | dict):
        raise wrong_type(value, repr(key), "a text or an integer")
    return value if type(value) is int else _as_utf8(str(value))


def _ranges(holder: _Json, key: str) -> _types.Ranges:
    ranges = [as_list(pair, f"a range of {key!r}", 2) for pair in _list(holder, key)]
    for bound in (bound for pair in ranges for bound in pair):
        if type(bound) is not int:
            raise wrong_type(bound, f"a bound of {key!r}", "an integer")
    return tuple((low, high) for low, high in ranges)


def _as_utf8(value: str) -> str:
    return value.encode(errors="backslashreplace").decode()
