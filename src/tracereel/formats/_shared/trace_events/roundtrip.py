"""What our writers add for our readers, in places that other tools pass over."""

import json
import re
from typing import Any

import pyarrow as pa

from tracereel._errors import FormatError
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import Source

#: The kind of a lane whose slices are frames.
FRAMES = "frames"
#: A zone's text is the first of its args.
TEXT = "zone text"
#: The name of Perfetto's annotation that holds them all.
ARGS = "args"

_LEADING_TEXT = rf'^\{{"{TEXT}":(?P<text>"(?:[^"\\]|\\.)*"),?(?P<rest>(?s:.*))'
_STRING_OR_ODD_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')


def header(source: Source, origin_ns: int) -> Row:
    metadata = {k: v for k, v in source.metadata.items() if k not in ("session", "skipped")}
    if "switches" in metadata:
        metadata["switches"] = False  # They are left out.
    losses = source.table("losses").to_pylist()
    return {"origin_ns": origin_ns, "metadata": metadata, "losses": losses}


def part(header: Any, key: str, kind: type) -> Any:
    """An entry of a header that was read, or an empty one if it is missing or odd."""
    value = header.get(key) if isinstance(header, dict) else None
    return value if isinstance(value, kind) else kind()


def checked_row(file_name: str, table: str, row: Any) -> Row:
    """A row from a file's notes, which is refused unless each value fits its column."""
    where = f"{file_name}: a row of {table} in its notes"
    if not isinstance(row, dict):
        raise FormatError(f"{where} is not an object")
    for column in SCHEMAS[table]:
        value = row.get(column.name)
        if value is None:
            continue
        if column.type == pa.string():
            wanted, fits = "a text", isinstance(value, str) and as_text(value) == value
        else:
            bits = column.type.bit_width
            wanted = f"an integer of {bits} bits"
            fits = type(value) is int and -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)
        if not fits:
            raise FormatError(f'{where} has a "{column.name}" that is not {wanted}')
    return row


def quoted(strings: Any) -> Any:
    """Each text as JSON."""
    encoded = strings.dictionary_encode()
    texts = (json.dumps(text, ensure_ascii=False) for text in encoded.dictionary.to_pylist())
    return pa.array(texts, pa.string()).take(encoded.indices)


def strict_json(text: str) -> str:
    """Python writes NaN and the infinities as numbers. In JSON they can only be texts."""
    return _STRING_OR_ODD_NUMBER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)


def args_with_text(text: Any, args: Any) -> Any:
    if args.null_count == len(args) and (text is None or text.null_count == len(text)):
        return args
    import pyarrow.compute as pc

    if args.null_count < len(args):
        is_odd = pc.match_substring_regex(args, "NaN|Infinity").fill_null(False)
        mended = pa.array(map(strict_json, args.filter(is_odd).to_pylist()), pa.string())
        args = pc.replace_with_mask(args, is_odd, mended)
    if text is None or text.null_count == len(text):
        return args
    members = pc.replace_substring_regex(args, r'^\s*\{\s*"', ',"')
    rest = pc.if_else(pc.starts_with(members, ","), members, "}").fill_null("}")
    return pc.coalesce(pc.binary_join_element_wise(f'{{"{TEXT}":', quoted(text), rest, ""), args)


def text_and_args(args: Any) -> tuple[Any, Any]:
    if args.null_count == len(args):
        return args, args
    import pyarrow.compute as pc

    parts = pc.extract_regex(args, _LEADING_TEXT)
    encoded, rest = pc.struct_field(parts, "text").dictionary_encode(), parts.field("rest")
    texts = (as_text(json.loads(text)) for text in encoded.dictionary.to_pylist())
    rest = pc.if_else(pc.equal(rest, "}"), None, pc.binary_join_element_wise("{", rest, ""))
    return pa.array(texts, pa.string()).take(encoded.indices), pc.if_else(
        parts.is_valid(), rest, args
    )


def as_text(value: Any) -> str | None:
    """Any value of JSON as a name. An escape there may be half of a character."""
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
