"""What metadata declares, whether it is TSDL or CTF 2."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DEEPEST = 64
#: Fields in one type, with every use of an alias counted.
MOST_FIELDS = 100_000

#: Ranges of integers, each with both of its bounds.
Ranges = tuple[tuple[int, int], ...]
Environment = dict[str, int | str]


class BadMetadata(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Role(enum.IntEnum):
    """What a field means to the reader. The numbers are the decoder's first registers."""

    NONE = 0
    MAGIC = 1
    UUID = 2
    STREAM_CLASS = 3
    STREAM = 4
    TOTAL_SIZE = 5
    CONTENT_SIZE = 6
    SEQUENCE = 7
    DISCARDED = 8
    END_CLOCK = 9
    EVENT_CLASS = 10
    CLOCK = 11


class Scope(enum.IntEnum):
    PACKET_HEADER = 0
    PACKET_CONTEXT = 1
    EVENT_HEADER = 2
    COMMON_CONTEXT = 3
    SPECIFIC_CONTEXT = 4
    PAYLOAD = 5


class Location(NamedTuple):
    """An earlier field. Without a scope, it is looked for from the enclosing structure outwards."""

    scope: Scope | None
    path: tuple[str | None, ...]  # None is a step up
    line: int
    #: The `number` of the structure that has the field, where the type's definition can see one.
    owner: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Type:
    align: int = 8  # in bits
    role: Role = Role.NONE
    #: How deep its fields nest, and how many there are. Both count itself, and both are limited.
    depth: int = 1
    weight: int = 1


@dataclass(frozen=True, eq=False)
class Number(Type):
    kind: str  # unsigned, signed, float or bool
    bits: int  # 0 for LEB128
    big_endian: bool | None = None  # None for the trace's order
    reversed_bits: bool = False
    base: int = 10
    labels: Mapping[str, Ranges] | None = None
    #: The labels' ranges are of bits, and not of values.
    is_bit_map: bool = False
    is_character: bool = False
    clock: str | None = None
    #: CTF 2 allows several roles. If the clock is among them, that one is `role`.
    other_roles: tuple[Role, ...] = ()


@dataclass(frozen=True, eq=False)
class Text(Type):
    """A string or, without an encoding, a blob. Without a length, it ends at a NUL."""

    encoding: str | None
    length: int | Location | None = None


@dataclass(frozen=True, eq=False)
class Array(Type):
    element: Type
    length: int | Location


class Member(NamedTuple):
    name: str
    #: As locations spell it. They pass over the options of CTF 2, which have None.
    key: str | None
    type: Type
    #: For an option. If None, its key is a label of the selector.
    ranges: Ranges | None = None


@dataclass(frozen=True, eq=False)
class Struct(Type):
    members: tuple[Member, ...]
    number: int = 0


@dataclass(frozen=True, eq=False)
class Variant(Type):
    options: tuple[Member, ...]
    selector: Location | None
    #: It has one option, and is absent unless that is selected.
    is_optional: bool = False


def numbers_in(type_: Type | None) -> Iterator[Number]:
    if isinstance(type_, Number):
        yield type_
    elif isinstance(type_, Array):
        yield from numbers_in(type_.element)
    elif isinstance(type_, Struct | Variant):
        for member in type_.members if isinstance(type_, Struct) else type_.options:
            yield from numbers_in(member.type)


def compound_attributes(
    line: int, children: Iterable[Type], align: int | None = None
) -> dict[str, Any]:
    """The depth, weight and alignment of a type with these children. A variant has no `align`."""
    children = list(children)
    depth = 1 + max((child.depth for child in children), default=0)
    weight = 1 + sum(child.weight for child in children)
    check_depth(line, depth)
    if weight > MOST_FIELDS:
        raise BadMetadata(line, f"a type has more than {MOST_FIELDS:,} fields")
    aligns = [1] if align is None else [align, *(child.align for child in children)]
    return {"depth": depth, "weight": weight, "align": max(aligns)}


def check_depth(line: int, depth: int) -> None:
    if depth > DEEPEST:
        raise BadMetadata(line, f"types are nested more than {DEEPEST} deep")


def check_align(line: int, align: Any) -> int:
    if type(align) is not int or align.bit_count() != 1 or not 0 < align <= 1 << 24:
        raise BadMetadata(line, f"an alignment must be a power of two, not {align!r}")
    return align


def check_bits(line: int, kind: str, bits: Any) -> int:
    if type(bits) is not int or bits not in ((16, 32, 64) if kind == "float" else range(1, 65)):
        sizes = "a float has 16, 32 or 64" if kind == "float" else "an integer has 1 to 64"
        raise BadMetadata(line, f"{sizes} bits, not {bits!r}")
    return bits


def check_count(line: int, what: str, count: Any, limit: int = 2**40) -> int:
    if type(count) is not int or not 0 <= count < limit:
        raise BadMetadata(line, f"{what} must be a number from 0 to {limit - 1:,}, not {count!r}")
    return count


class Clock(NamedTuple):
    frequency: int = 10**9
    seconds_ns: int = 0
    cycles: int = 0


def make_clock(line: int, frequency: Any, seconds: Any, cycles: Any) -> Clock:
    if not check_count(line, "a clock's frequency", frequency, 2**63):
        raise BadMetadata(line, "a clock's frequency cannot be 0")
    if type(seconds) is not int or type(cycles) is not int:
        raise BadMetadata(line, "a clock's offset must be a whole number")
    more, cycles = divmod(cycles, frequency)
    if abs(seconds + more) >= 2**63 // 10**9:
        raise BadMetadata(line, "a clock's offset does not fit 64-bit nanoseconds")
    return Clock(frequency, (seconds + more) * 10**9, cycles)


@dataclass(eq=False)
class EventClass:
    name: str
    context: Struct | None
    payload: Struct | None


@dataclass(eq=False)
class StreamClass:
    packet_context: Struct | None = None
    event_header: Struct | None = None
    event_context: Struct | None = None
    clock: Clock | None = None
    #: In TSDL, any field of an event that is mapped to this clock moves it on.
    clock_name: str | None = None
    events: dict[int, EventClass] = field(default_factory=dict)


@dataclass(eq=False)
class TraceClass:
    version: str
    big_endian: bool = False
    uuid: bytes | None = None
    packet_header: Struct | None = None
    env: Environment = field(default_factory=dict)
    streams: dict[int, StreamClass] = field(default_factory=dict)

    def add_stream(self, line: int, number: Any, stream: StreamClass) -> None:
        if self.streams.setdefault(check_count(line, "an id", number), stream) is not stream:
            raise BadMetadata(line, f"there are two stream classes with the id {number}")

    def add_event(self, line: int, stream: Any, number: Any, event: EventClass) -> None:
        if check_count(line, "an id", stream) not in self.streams:
            raise BadMetadata(line, f"the event {event.name!r} is of no stream class: {stream}")
        events = self.streams[stream].events
        if events.setdefault(check_count(line, "an id", number), event) is not event:
            raise BadMetadata(line, f"there are two events with the id {number}")
