"""Finding the traces under a folder, and reading their metadata."""

import codecs
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tracereel._errors import FormatError
from tracereel._util.files import file_errors
from tracereel.formats.ctf import _ctf2
from tracereel.formats.ctf._tsdl import parse_tsdl
from tracereel.formats.ctf._types import BadMetadata, TraceClass

METADATA = "metadata"
#: How a packet of metadata starts, with its byte order; and how a packet of events does.
METADATA_MAGICS = {b"\x57\x1d\xd1\x75": "<", b"\x75\xd1\x1d\x57": ">"}
STREAM_MAGICS = (b"\xc1\x1f\xfc\xc1", b"\xc1\xfc\x1f\xc1")
_MOST_METADATA_BYTES = 64 << 20


class Trace(NamedTuple):
    """One folder with a metadata file."""

    metadata_path: str
    declared: TraceClass
    files: list[str]


def trace_folders(root: str) -> Iterator[tuple[str, list[str]]]:
    """The folders that have a metadata file, each with the names of its stream files."""
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        is_new = (real_path := os.path.realpath(folder)) not in seen
        seen.add(real_path)
        subfolders[:] = sorted(name for name in subfolders if is_new and not name.startswith("."))
        if is_new and METADATA not in names and f"{METADATA}.gz" in names:
            raise FormatError(f"{folder}: its files are compressed with gzip; unpack them first")
        if is_new and METADATA in names:
            others = (name for name in names if name != METADATA and not name.endswith("~"))
            yield folder, sorted(name for name in others if not name.startswith("."))


def read_traces(root: str) -> list[Trace]:
    traces = []
    for folder, names in trace_folders(root):
        path = os.path.join(folder, METADATA)
        paths = [os.path.join(folder, name) for name in names]
        files = [path for path in paths if os.path.isfile(path) and os.path.getsize(path)]
        traces.append(Trace(path, _read_metadata(path), files))
    return traces


def _read_metadata(path: str) -> TraceClass:
    if not os.path.isfile(path):
        raise FormatError(f"{path}: not a regular file")
    with file_errors(path, "read"), open(path, "rb") as file:
        data = file.read(min(os.path.getsize(path), _MOST_METADATA_BYTES + 1))
    if len(data) > _MOST_METADATA_BYTES:
        raise FormatError(f"{path}: it is larger than metadata may be (64 MiB)")
    if data.startswith(b"\x1f\x8b"):
        raise FormatError(f"{path}: it is compressed with gzip; unpack it first")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError(f"{path}: it is UTF-16; save it as UTF-8")
    if data[:4] in METADATA_MAGICS:
        data = b"".join(_packet_contents(path, data))
    text = data.decode("utf-8-sig", errors="backslashreplace")
    try:
        is_json = text.lstrip(" \t\r\n").startswith(_ctf2.SEPARATOR)
        return _ctf2.parse_fragments(text) if is_json else parse_tsdl(text)
    except BadMetadata as error:
        raise FormatError(f"{path}: {error}") from None


def _packet_contents(path: str, data: bytes) -> Iterator[bytes]:
    header = struct.Struct(METADATA_MAGICS[data[:4]] + "4s20xIIBBBBx")
    offset = 0
    # Fewer bytes than a header are left by some tools, and mean nothing.
    while offset + header.size <= len(data):
        magic, content, total, *schemes, major = header.unpack_from(data, offset)
        start, end = offset + header.size, offset + content // 8
        if major == 2:
            start += 7  # Its header is longer.
        if magic != data[:4] or not start <= end <= min(len(data), offset + total // 8):
            raise FormatError(f"{path}: its packet at byte {offset:,} is cut or damaged")
        if any(schemes):
            raise FormatError(f"{path}: its packets are compressed, encrypted or checksummed")
        yield data[start:end]
        offset += total // 8
