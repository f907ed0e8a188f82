"""What tracereel adds to its files so that they read back whole. Other tools pass over it."""

import json
import re
from typing import Any, TypeVar

import pyarrow as pa

from tracereel._columnar.lookup import map_to_texts
from tracereel._errors import FormatError
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import Source
from tracereel._model.values import array_of, fill_null, scalar_of

#: The kind of a track whose slices are frames.
FRAMES = "frames"
#: The key under which a zone's text is the first of its args.
TEXT = "zone text"
#: The name of Perfetto's annotation that holds all of a zone's args.
ARGS = "args"

_Value = TypeVar("_Value")

_LEADING_TEXT = rf'^\{{"{TEXT}":(?P<text>"(?:[^"\\]|\\.)*"),?(?P<rest>(?s:.*))'
_STRING_OR_ODD_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')


def header(source: Source, origin_ns: int) -> Row:
    metadata = {k: v for k, v in source.metadata.items() if k not in ("session", "skipped")}
    if "switches" in metadata:
        metadata["switches"] = False  # They are left out.
    losses = source.table("losses").to_pylist()
    return {"origin_ns": origin_ns, "metadata": metadata, "losses": losses}


def member(value: Any, key: str, kind: type[_Value]) -> _Value:
    """A member of a value of JSON, or an empty `kind` if it is missing or of another type."""
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, kind) else kind()


def checked_row(file_name: str, table: str, row: Any) -> Row:
    """A row that was stored as JSON, which is refused unless each value fits its column."""
    where = f"{file_name}: a row of {table} in its notes"
    if not isinstance(row, dict):
        raise FormatError(f"{where} is not an object")
    for column in SCHEMAS[table]:
        value = row.get(column.name)
        if value is None:
            continue
        if column.type == pa.string():
            wanted, fits = "a text", isinstance(value, str) and as_text(value) == value
        elif column.type == pa.bool_():
            wanted, fits = "true or false", isinstance(value, bool)
        else:
            bits = column.type.bit_width
            wanted = f"an integer of {bits} bits"
            fits = type(value) is int and -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)
        if not fits:
            raise FormatError(f'{where} has a "{column.name}" that is not {wanted}')
    return row


def quoted(texts: pa.Array) -> pa.Array:
    """Each text as a string of JSON."""
    return map_to_texts(texts, lambda text: json.dumps(text, ensure_ascii=False))


def strict_json(text: str) -> str:
    """Quote NaN and the infinities, which Python writes as numbers though JSON has none."""
    return _STRING_OR_ODD_NUMBER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)


def args_with_text(text: pa.Array | None, args: pa.Array) -> pa.Array:
    """The args as strict JSON, each led by its zone's text."""
    has_text = text is not None and text.null_count < len(text)
    if args.null_count == len(args) and not has_text:
        return args
    import pyarrow.compute as pc

    if args.null_count < len(args):
        is_odd = fill_null(pc.match_substring_regex(args, "NaN|Infinity"), False)
        mended = array_of(map(strict_json, args.filter(is_odd).to_pylist()), pa.string())
        args = pc.replace_with_mask(args, is_odd, mended)
    if not has_text:
        return args
    members = pc.replace_substring_regex(args, r'^\s*\{\s*"', ',"')
    rest = fill_null(pc.if_else(pc.starts_with(members, ","), members, scalar_of("}")), "}")
    return pc.coalesce(
        pc.binary_join_element_wise(scalar_of(f'{{"{TEXT}":'), quoted(text), rest, scalar_of("")),
        args,
    )


def text_and_args(args: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The reverse of `args_with_text`."""
    if args.null_count == len(args):
        return args, args
    import pyarrow.compute as pc

    found = pc.extract_regex(args, _LEADING_TEXT)
    texts = map_to_texts(pc.struct_field(found, "text"), lambda text: as_text(json.loads(text)))
    rest = found.field("rest")
    rest = pc.if_else(
        pc.equal(rest, scalar_of("}")),
        scalar_of(None, pa.string()),
        pc.binary_join_element_wise(scalar_of("{"), rest, scalar_of("")),
    )
    return texts, pc.if_else(found.is_valid(), rest, args)


def as_text(value: Any) -> str | None:
    """Any value of JSON as a name that Arrow takes: half a surrogate pair becomes an escape."""
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
