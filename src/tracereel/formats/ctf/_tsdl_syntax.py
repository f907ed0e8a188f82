"""TSDL, the metadata language of CTF 1.8, into blocks of attributes and types."""

import codecs
import dataclasses
import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracereel.formats.ctf import _types
from tracereel.formats.ctf._types import (
    Array,
    BadMetadata,
    Location,
    Member,
    Number,
    Scope,
    Struct,
    Text,
    Type,
    Variant,
)

_TOKEN = re.compile(
    r"""[ \t\r\f\v\0]*(?:L(?=["']))?(\n|\w+|:=|\.\.\.|/\*.*?(?:\*/|\Z)|//[^\n]*"""
    r"""|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\\n]|\\.){1,32}+'|[^\s\0])""",
    re.DOTALL | re.ASCII,
)
# An open string is one token too, or each quote in it would start a search to the end.
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'.+'""", re.DOTALL)
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,32}|0[0-7]{0,32}|[1-9][0-9]{0,32})[uUlL]*")
_BLOCKS = ("trace", "env", "clock", "stream", "event", "callsite")
_SCOPES = {
    ("trace", "packet", "header"): Scope.PACKET_HEADER,
    ("stream", "packet", "context"): Scope.PACKET_CONTEXT,
    ("stream", "event", "header"): Scope.EVENT_HEADER,
    ("stream", "event", "context"): Scope.COMMON_CONTEXT,
    ("event", "context"): Scope.SPECIFIC_CONTEXT,
    ("event", "fields"): Scope.PAYLOAD,
}
_BYTE_ORDERS = {"native": None, "le": False, "be": True, "network": True}
_BOOLEANS = {"true": True, "TRUE": True, 1: True, "false": False, "FALSE": False, 0: False}
_HEX = ("hexadecimal", "hex", "x", "X", "p", 16)
_END = "the end"


class Block(NamedTuple):
    kind: str
    line: int
    entries: dict[str, Any]


def byte_order(line: int, name: Any) -> bool | None:
    """True for big-endian, and None for the trace's own order."""
    if name not in _BYTE_ORDERS:
        raise BadMetadata(line, f"there is no byte order {name!r}")
    return _BYTE_ORDERS[name]


class Parser:
    """Recursive descent. `has_declarator` says that the name of a field follows a type."""

    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._lines: list[int] = []
        line = 1
        for token in _TOKEN.findall(text.rstrip(" \t\r\f\v\0")):
            is_empty_statement = token == ";" and self._tokens[-1:] in ([], [";"], ["{"])
            if token != "\n" and not token.startswith(("/*", "//")) and not is_empty_statement:
                self._tokens.append(token)
                self._lines.append(line)
            line += token.count("\n")
        self._tokens += [_END] * 2
        self._lines += [self._lines[-1] if self._lines else line] * 2
        self._position = 0
        self._names: ChainMap[str, Type] = ChainMap()
        self._env: _types.Environment = {}
        # The structures that are open, by their first token, with their fields so far.
        self._structs: dict[int, dict[str, Type]] = {}

    def blocks(self) -> list[Block]:
        found = []
        while self._next != _END:
            if self._next in _BLOCKS:
                line, kind = self._line, self._take()
                found.append(Block(kind, line, self._entries()))
                if kind == "env":
                    self._env |= found[-1].entries
            elif not self._alias():
                self._type(has_declarator=False)
                # Some tracers declare several types before one semicolon.
                if self._next in ("struct", "variant", "enum"):
                    continue
            self._expect(";")
        return found

    @property
    def _next(self) -> str:
        return self._tokens[self._position]

    @property
    def _line(self) -> int:
        return self._lines[self._position]

    def _fail(self, wanted: str) -> BadMetadata:
        found = self._next if self._next == _END else repr(self._next[:40])
        return BadMetadata(self._line, f"expected {wanted}, and found {found}")

    def _take(self) -> str:
        token = self._next
        if token != _END:
            self._position += 1
        return token

    def _accept(self, token: str) -> bool:
        if self._tokens[self._position] != token:
            return False
        self._position += 1
        return True

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._fail(repr(token))

    def _name(self) -> str:
        if not self._next.isidentifier():
            raise self._fail("a name")
        return self._take()

    def _path(self) -> list[str]:
        names = [self._name()]
        while self._accept("."):
            names.append(self._name())
        return names

    def _integer(self) -> int:
        self._accept("+")
        sign = -1 if self._accept("-") else 1
        if not (found := _INTEGER.fullmatch(self._next)):
            raise self._fail("a number")
        self._take()
        digits = found[1]
        if digits.startswith(("0x", "0X")):
            return sign * int(digits, 16)
        return sign * int(digits, 8 if digits.startswith("0") else 10)

    def _value(self) -> int | str:
        if self._next.isidentifier():
            return ".".join(self._path())
        if self._next[0] not in "\"'":
            return self._integer()
        if not _STRING.fullmatch(self._next):
            raise BadMetadata(self._line, "a string has no closing quote")
        return _unescape(self._take()[1:-1])

    @contextmanager
    def _braces(self) -> Iterator[None]:
        _types.check_depth(self._line, len(self._names.maps) - 2)
        self._expect("{")
        self._names.maps.insert(0, {})
        yield
        del self._names.maps[0]

    def _entries(self) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        with self._braces():
            while not self._accept("}"):
                if self._next in ("struct", "variant", "enum"):
                    self._type(has_declarator=False)
                elif not self._alias():
                    key = ".".join(self._path())
                    if self._accept(":="):
                        entries[key] = self._type(has_declarator=False)
                    else:
                        self._expect("=")
                        entries[key] = self._value()
                self._expect(";")
        return entries

    def _alias(self) -> bool:
        """Read a typealias or a typedef, if one is next."""
        if self._accept("typealias"):
            aliased = self._dimensions(self._type(has_declarator=False))
            self._expect(":=")
            name = self._words(keep_last=False)
            self._names[name] = self._dimensions(aliased)
        elif self._accept("typedef"):
            self._names.update(self._declarators(self._type(has_declarator=True)))
        else:
            return False
        return True

    def _words(self, keep_last: bool) -> str:
        """A type's name, such as `unsigned long`. `keep_last` leaves a word for a field's name."""
        end = self._position
        while self._tokens[end].isidentifier() or self._tokens[end] == "*":
            end += 1
        if keep_last and end > self._position + 1:
            end -= 1
        words = self._tokens[self._position : end]
        if not words:
            raise self._fail("a type")
        self._position += len(words)
        return " ".join(word for word in words if word != "const")

    def _declarators(self, base: Type) -> Iterator[tuple[str, Type]]:
        yield self._name(), self._dimensions(base)
        while self._accept(","):
            yield self._name(), self._dimensions(base)

    def _dimensions(self, element: Type) -> Type:
        line, lengths = self._line, []
        while self._accept("["):
            length: int | str | Location
            length = self._location() if self._next.isidentifier() else self._integer()
            if isinstance(length, Location) and length.path[0] == "env":
                length = self._env.get(".".join(map(str, length.path[1:])), length)
            if not isinstance(length, Location):
                length = _types.check_count(line, "a length", length)
            lengths.append(length)
            self._expect("]")
        for length in reversed(lengths):
            if isinstance(element, Number) and element.is_character and element.align == 8:
                element = Text("utf-8", length)
            else:
                element = Array(element, length, **_types.compound_attributes(line, [element], 1))
        return element

    def _location(self) -> Location:
        line, path = self._line, tuple(self._path())
        for prefix, scope in _SCOPES.items():
            if path[: len(prefix)] == prefix and len(path) > len(prefix):
                return Location(scope, path[len(prefix) :], line)
        owners = [number for number, fields in self._structs.items() if path[0] in fields]
        return Location(None, path, line, max(owners, default=None))

    def _type(self, has_declarator: bool) -> Type:
        line = self._line
        self._accept("const")
        if self._accept("integer"):
            return _integer_type(line, self._entries())
        if self._accept("floating_point"):
            return _float_type(line, self._entries())
        if self._accept("string"):
            if self._next == "{":
                self._entries()
            return Text("utf-8")
        is_pointer = self._tokens[self._position + 2 : self._position + 3] == ["*"]
        if is_pointer or self._next not in ("struct", "variant", "enum"):
            return self._known(line, self._words(has_declarator))
        kind = self._take()
        name = f"{kind} {self._take()}" if self._next.isidentifier() else None
        selector = container = None
        if kind == "variant" and self._accept("<"):
            selector = self._location()
            self._expect(">")
        if kind == "enum" and self._accept(":"):
            while self._accept("const"):
                pass
            if self._next == "enum":
                raise self._fail("an integer type")
            container = self._type(has_declarator=False)
        if self._next != "{" and name:
            known = self._known(line, name)
            if selector and isinstance(known, Variant):
                return dataclasses.replace(known, selector=selector)
            return known
        made: Type
        if kind == "enum":
            made = self._enum(line, container or self._known(line, "int"))
        else:
            made = self._compound(line, kind, selector)
        if name:
            self._names[name] = made
        return made

    def _known(self, line: int, name: str) -> Type:
        if name not in self._names:
            raise BadMetadata(line, f"there is no type {name[:80]!r}")
        return self._names[name]

    def _compound(self, line: int, kind: str, selector: Location | None) -> Type:
        fields: dict[str, Type] = {}
        number = self._position
        self._structs[number] = fields if kind == "struct" else {}
        with self._braces():
            while not self._accept("}"):
                if not self._alias():
                    base = self._type(has_declarator=True)
                    declarators = () if self._next == ";" else self._declarators(base)
                    for name, declared in declarators:
                        if name in fields:
                            raise BadMetadata(self._line, f"there are two fields named {name!r}")
                        if isinstance(declared, Variant) and not declared.selector:
                            raise BadMetadata(self._line, f"the variant {name!r} has no tag")
                        fields[name] = declared
                if self._next == ":":
                    raise BadMetadata(self._line, "C's bit fields are not read; give a size")
                self._expect(";")
        del self._structs[number]
        members = tuple(Member(key.removeprefix("_"), key, t) for key, t in fields.items())
        if kind == "variant":
            return Variant(members, selector, **_types.compound_attributes(line, fields.values()))
        align = 1
        if self._tokens[self._position : self._position + 2] == ["align", "("]:
            self._position += 2
            align = _types.check_align(line, self._integer())
            self._expect(")")
        return Struct(members, number, **_types.compound_attributes(line, fields.values(), align))

    def _enum(self, line: int, container: Type) -> Type:
        if not isinstance(container, Number) or container.kind == "float":
            raise BadMetadata(line, "an enumeration must be of an integer type")
        labels: dict[str, _types.Ranges] = {}
        high = -1
        self._expect("{")
        while not self._accept("}"):
            label = str(self._value()) if self._next[0] == '"' else self._name()
            low = high = self._integer() if self._accept("=") else high + 1
            if self._accept("..."):
                high = self._integer()
            labels[label] = (*labels.get(label, ()), (low, high))
            if self._next != "}":
                self._expect(",")
        return dataclasses.replace(container, labels=labels, is_character=False)


def _unescape(text: str) -> str:
    def character(found: re.Match[bytes]) -> bytes:
        if found[1] == b"?":
            return b"?"
        if found[1].startswith(b"x"):
            return bytes([int(found[1][1:], 16)])
        encoding = "utf-8" if found[1][0] in b"uU" else "latin-1"
        return codecs.decode(found[0], "unicode_escape").encode(encoding, "backslashreplace")

    escapes = rb"""\\([abfnrtv\\'"?]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{1,2}"""
    escapes += rb"|(?:u|U000[0-9a-fA-F]|U0010)[0-9a-fA-F]{4})"
    return re.sub(escapes, character, text.encode()).decode(errors="backslashreplace")


def _number(line: int, kind: str, bits: Any, entries: dict[str, Any], **more: Any) -> Number:
    bits = _types.check_bits(line, kind, bits)
    align = _types.check_align(line, entries.get("align", 1 if bits % 8 else 8))
    order = byte_order(line, entries.get("byte_order", "native"))
    return Number(kind, bits, order, align=align, **more)


def _integer_type(line: int, entries: dict[str, Any]) -> Number:
    if "size" not in entries:
        raise BadMetadata(line, "an integer has no size")
    if (signed := entries.get("signed", 0)) not in _BOOLEANS:
        raise BadMetadata(line, f"signed must be true or false, not {signed!r}")
    clock = re.fullmatch(r"clock\.(.+)\.value", str(entries.get("map")))
    is_text = str(entries.get("encoding")).lower() in ("utf8", "utf-8", "ascii")
    return _number(
        line,
        "signed" if _BOOLEANS[signed] else "unsigned",
        entries["size"],
        entries,
        base=16 if entries.get("base") in _HEX else 10,
        is_character=is_text and entries["size"] == 8,
        clock=clock[1] if clock else None,
    )


def _float_type(line: int, entries: dict[str, Any]) -> Number:
    digits = entries.get("exp_dig"), entries.get("mant_dig")
    sizes: dict[Any, int] = {(5, 11): 16, (8, 24): 32, (11, 53): 64}
    if digits not in sizes:
        raise BadMetadata(line, f"exp_dig and mant_dig are {digits}: no float of 16, 32 or 64 bits")
    return _number(line, "float", sizes[digits], entries)
