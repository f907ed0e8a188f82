"""The JSON fragments that are the metadata of CTF 2."""

import json
from typing import Any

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
            self._fragment(json.loads(text))
        except json.JSONDecodeError as error:
            raise BadMetadata(line + error.lineno - 1, f"it is not JSON: {error.msg}") from None
        except RecursionError:
            _types.check_depth(self._line, _types.DEEPEST + 1)
        except KeyError as error:
            raise self._fail(f"the property {error} is missing") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise self._fail(f"a property has the wrong type ({error})") from None

    def _fail(self, cause: str) -> BadMetadata:
        return BadMetadata(self._line, f"in the fragment that begins here, {cause}")

    def _one_of(self, choices: dict[Any, Any], what: str, name: Any) -> Any:
        if name not in choices:
            raise self._fail(f"there is no {what} {name!r}")
        return choices[name]

    def _fragment(self, fragment: _Json) -> None:
        kind, line, trace = fragment["type"], self._line, self.trace
        if (kind == "preamble") == self.has_preamble:
            raise self._fail("the preamble must come first, and once")
        if kind == "preamble":
            if fragment["version"] != 2 or any((fragment.get("extensions") or {}).values()):
                raise self._fail("the version is not 2, or needs an extension")
            self.has_preamble, trace.uuid = True, bytes(list(fragment.get("uuid", ()))) or None
        elif kind == "field-class-alias":
            self._aliases[fragment["name"]] = self._type(fragment["field-class"])
        elif kind == "trace-class":
            trace.env = {
                _text(key): value if type(value) is int else _text(str(value))
                for key, value in fragment.get("environment", {}).items()
            }
            trace.packet_header = self._scope(fragment, "packet-header")
        elif kind == "clock-class":
            offset = fragment.get("offset-from-origin", {})
            self._clocks[fragment["id"]] = _types.make_clock(
                line, fragment["frequency"], offset.get("seconds", 0), offset.get("cycles", 0)
            )
        elif kind == "data-stream-class":
            scopes = ("packet-context", "event-record-header", "event-record-common-context")
            context, header, common = (self._scope(fragment, name) for name in scopes)
            stream = StreamClass(context, header, common)
            if "default-clock-class-id" in fragment:
                stream.clock = self._one_of(
                    self._clocks, "clock", fragment["default-clock-class-id"]
                )
            trace.add_stream(line, fragment.get("id", 0), stream)
        elif kind == "event-record-class":
            number = fragment.get("id", 0)
            context, payload = (self._scope(fragment, n) for n in ("specific-context", "payload"))
            event = EventClass(_text(fragment.get("name", f"event {number}")), context, payload)
            trace.add_event(line, fragment.get("data-stream-class-id", 0), number, event)
        else:
            raise self._fail(f"there is no type of fragment {kind!r}")

    def _scope(self, fragment: _Json, name: str) -> Struct | None:
        given = fragment.get(f"{name}-field-class")
        found = None if given is None else self._type(given)
        if found is not None and not isinstance(found, Struct):
            raise self._fail(f"the {name} must be a structure")
        return found

    def _type(self, given: _Json | str, depth: int = 1) -> Type:
        line = self._line
        _types.check_depth(line, depth)
        if isinstance(given, str):
            aliased: Type = self._one_of(self._aliases, "field class alias", given)
            return aliased
        kind = given["type"]
        roles = {self._one_of(_ROLES, "role", name) for name in given.get("roles", ())}
        align = _types.check_align(line, given.get("minimum-alignment", 1))
        if kind in _NUMBERS:
            return self._number(given, roles)
        if kind in ("null-terminated-string", "static-length-string", "dynamic-length-string"):
            encoding = self._one_of(_ENCODINGS, "encoding", given.get("encoding", "utf-8"))
            return Text(encoding, None if kind.startswith("null") else self._length(given))
        if kind in ("static-length-blob", "dynamic-length-blob"):
            return Text(None, self._length(given), role=min(roles, default=Role.NONE))
        if kind in ("static-length-array", "dynamic-length-array"):
            element = self._type(given["element-field-class"], depth + 1)
            return Array(element, self._length(given), **_types.measures(line, [element], align))
        if kind == "structure":
            members = tuple(
                Member(_text(m["name"]), m["name"], self._type(m["field-class"], depth + 1))
                for m in given.get("member-classes", ())
            )
            return Struct(members, **_types.measures(line, (m.type for m in members), align))
        if kind in ("variant", "optional"):
            return self._variant(given, depth)
        raise self._fail(f"there is no type of field class {kind!r}")

    def _number(self, given: _Json, roles: set[Role]) -> Number:
        if Role.UUID in roles:
            raise self._fail("a UUID must be a BLOB, and not a number")
        role = max(roles, default=Role.NONE)
        kind, mappings = _NUMBERS[given["type"]], given.get("mappings", given.get("flags"))
        common: dict[str, Any] = {
            "role": role,
            "other_roles": tuple(roles - {role}),
            "base": 16 if given.get("preferred-display-base") == 16 or "flags" in given else 10,
            "labels": mappings and {_text(name): _ranges(r) for name, r in mappings.items()},
            "is_bit_map": "flags" in given,
        }
        if given["type"].startswith("variable"):
            return Number(kind, 0, **common)
        big_endian = self._one_of(_BYTE_ORDERS, "byte order", given["byte-order"])
        usual_order = "last-to-first" if big_endian else "first-to-last"
        return Number(
            kind,
            _types.check_bits(self._line, kind, given["length"]),
            big_endian,
            reversed_bits=given.get("bit-order", usual_order) != usual_order,
            align=_types.check_align(self._line, given.get("alignment", 1)),
            **common,
        )

    def _variant(self, given: _Json, depth: int) -> Variant:
        is_optional = given["type"] == "optional"
        when_true: _Json = {"selector-field-ranges": [[1, 2**64 - 1]]}
        options = tuple(
            Member(
                _text(option.get("name", f"option_{number}")),
                None,
                self._type(option["field-class"], depth + 1),
                _ranges(option["selector-field-ranges"]),
            )
            for number, option in enumerate(
                [when_true | given] if is_optional else given["options"]
            )
        )
        selector = self._location(given["selector-field-location"])
        measures = _types.measures(self._line, (option.type for option in options))
        return Variant(options, selector, is_optional, **measures)

    def _length(self, given: _Json) -> int | Location:
        if given["type"].startswith("static"):
            return _types.check_count(self._line, "a length", given["length"])
        return self._location(given["length-field-location"])

    def _location(self, given: _Json) -> Location:
        scope = self._one_of(_SCOPES, "origin", given["origin"]) if "origin" in given else None
        path = tuple(None if step is None else str(step) for step in given["path"])
        return Location(scope, path, self._line)


def _ranges(given: Any) -> _types.Ranges:
    return tuple((int(low), int(high)) for low, high in given)


def _text(value: str) -> str:
    return value.encode(errors="backslashreplace").decode()
