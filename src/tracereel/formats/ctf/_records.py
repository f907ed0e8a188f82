"""The field types that are written: their TSDL, and their bytes from a value or from a column.

Everything is little-endian and aligned to bytes, so a record's bytes do not depend on its offset.
"""

import re
import struct
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import as_binaries, binaries, join_binaries, offsets_and_data
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, appended, to_arrow, to_numpy
from tracereel._model.values import scalar_of

#: Each type of number, as `struct` and NumPy spell it.
_NUMBERS = {
    "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I", "u64": "Q",
    "ptr": "Q", "f32": "f", "f64": "d", "bool": "?",
}  # fmt: skip
TYPES = (*_NUMBERS, "string")
KEYWORDS = frozenset((
    "align", "callsite", "char", "clock", "const", "double", "enum", "env", "event", "float",
    "floating_point", "int", "integer", "long", "short", "signed", "stream", "string", "struct",
    "trace", "typealias", "typedef", "unsigned", "variant", "void",
    "_Bool", "_Complex", "_Imaginary",
))  # fmt: skip
EVENT_HEADER = struct.Struct("<IQ")
_LENGTH = struct.Struct("<I")
#: Records that wait on disk. `arrival` keeps the order of equal clocks.
SPILLED = pa.schema({"clock": pa.int64(), "arrival": pa.int64(), "record": pa.large_binary()})


class Field(NamedTuple):
    name: str
    element: str
    is_list: bool


def parse_fields(fields: Mapping[str, str]) -> list[Field]:
    parsed = []
    for name, spelled in fields.items():
        if not is_field_name(name):
            raise UsageError(f"{name!r} cannot name a field; use ASCII letters, digits and _")
        element = "u8[]" if spelled == "bytes" else str(spelled)
        parsed.append(Field(name, element.removesuffix("[]"), element.endswith("[]")))
        if parsed[-1].element not in TYPES:
            raise UsageError(
                f"there is no type {spelled!r}; the types are {', '.join(TYPES)}, each also with []"
                " for a list, and bytes"
            )
    declarations(parsed)  # to refuse now what the metadata could not say
    return parsed


def is_field_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"\w+", name, re.ASCII))


def type_name(kind: pa.DataType) -> str | None:
    """The name of the field type that can hold a column of this type, if there is one."""
    if pa.types.is_list(kind):
        element = type_name(kind.value_type)
        return f"{element}[]" if element in TYPES else None
    names = {pa.from_numpy_dtype(np.dtype(code)): n for n, code in _NUMBERS.items() if n != "ptr"}
    found: str | None = (names | {pa.string(): "string", pa.binary(): "bytes"}).get(kind)
    return found


def quoted(text: str) -> str:
    """A text as a string of TSDL."""
    escaped = re.sub(r'[\\"]', r"\\\g<0>", text.encode(errors="backslashreplace").decode())
    return '"' + re.sub(r"[\0-\x1f\x7f]", lambda found: f"\\{ord(found[0]):03o}", escaped) + '"'


def declaration(element: str, more: str = "") -> str:
    if element == "string":
        return "string { encoding = UTF8; }"
    if element in ("f32", "f64"):
        exponent, mantissa = (8, 24) if element == "f32" else (11, 53)
        return f"floating_point {{ exp_dig = {exponent}; mant_dig = {mantissa}; align = 8; }}"
    size, signed = 8 * struct.calcsize(f"<{_NUMBERS[element]}"), str(element[0] == "i").lower()
    if element == "ptr":
        more += " base = 16;"
    return f"integer {{ size = {size}; align = 8; signed = {signed};{more} }}"


def declarations(fields: Sequence[Field]) -> list[str]:
    lines, names = [], {field.name for field in fields}
    for name, element, is_list in fields:
        dimension = ""
        if is_list:
            length = f"_{name}_length"
            while names & {length, length[1:], f"_{length}"}:
                length += "_"
            lines.append(f"{declaration('u32')} _{length};")
            dimension = f"[_{length}]"
        lines.append(f"{declaration(element)} {_spelled(name, names)}{dimension};")
    return lines


def _spelled(name: str, names: Container[str]) -> str:
    """A field's name in TSDL: after an underscore, which readers drop, so that it is no keyword.

    Babeltrace takes that for a duplicate if another field has it as its name.
    """
    if f"_{name}" not in names and f"_{name}" not in KEYWORDS:
        return f"_{name}"
    if not name[0].isalpha() or name in KEYWORDS:
        raise UsageError(f"an event cannot have both of the fields {name!r} and '_{name}'")
    return name


def _string_bytes(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("it is not a string")
    if "\0" in text:
        raise ValueError("a string cannot hold a NUL")
    return text.encode() + b"\0"


def _flag_bytes(flag: object) -> bytes:
    if flag not in (False, True):
        raise ValueError("it is neither true nor false")
    return b"\1" if flag else b"\0"


def packer(field: Field) -> Callable[[Any], bytes]:
    """A function that gives the bytes of one value of a field."""
    pack_one: Callable[[Any], bytes]
    if field.element == "string":
        pack_one = _string_bytes
    elif field.element == "bool":
        pack_one = _flag_bytes
    else:
        pack_one = struct.Struct(f"<{_NUMBERS[field.element]}").pack

    def pack_list(values: Any) -> bytes:
        if isinstance(values, str):
            raise TypeError("a string is not a list")
        return _LENGTH.pack(len(values)) + b"".join(map(pack_one, values))

    return pack_list if field.is_list else pack_one


def _pack_elements(element: str, column: pa.Array) -> pa.Array:
    if column.null_count:
        raise ValueError("it has nulls")
    if element != "string":
        return as_binaries(to_numpy(column.cast(pa.from_numpy_dtype(np.dtype(_NUMBERS[element])))))
    texts = column.cast(pa.large_string()).cast(pa.large_binary())
    offsets, data = offsets_and_data(texts)
    if not np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]].all():
        raise ValueError("a string cannot hold a NUL")
    return join_binaries(texts, scalar_of(b"\0", pa.large_binary()))


def pack_column(field: Field, column: pa.Array) -> pa.Array:
    """The bytes of each value of a field, as `packer` would give them."""
    if not field.is_list:
        return _pack_elements(field.element, column)
    if column.null_count:
        raise ValueError("it has nulls")
    if field.element == "u8" and not column.type.num_fields:
        bodies = column.cast(pa.large_binary())
        lengths = np.diff(offsets_and_data(bodies)[0])
    elif not hasattr(column, "value_lengths"):
        raise ValueError(f"it holds {column.type}, and not lists")
    else:
        lengths = to_numpy(column.value_lengths())
        offsets, data = offsets_and_data(_pack_elements(field.element, column.flatten()))
        bodies = binaries(offsets[np.cumsum(appended(0, lengths))], data)
    return join_binaries(as_binaries(lengths.astype(np.uint32)), bodies)


def pack_records(event_id: int, clocks: NumpyArray, columns: Sequence[pa.Array]) -> pa.Array:
    headers = np.empty(len(clocks), [("id", "<u4"), ("clock", "<u8")])
    headers["id"], headers["clock"] = event_id, clocks
    return join_binaries(as_binaries(headers), *columns)


def spilled_batch(clocks: bytes, ends: bytes, data: bytes, first: int) -> pa.RecordBatch:
    records = binaries(appended(0, np.frombuffer(ends, np.int64)), data)
    times, arrivals = np.frombuffer(clocks, np.int64), first + np.arange(len(records))
    return pa.record_batch([to_arrow(times), to_arrow(arrivals), records], SPILLED)
