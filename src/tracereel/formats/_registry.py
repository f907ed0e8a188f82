"""The formats, and finding the right one. A new format is one package and one entry here.

A format's package has, each imported only when needed (the first two if it is readable):

- `recognises(path, head)`, which looks at the first bytes of a file, or at a folder;
- `reader.open_source(path, name, strict, **options)`, which returns a Source;
- `writer.write(source, path, **options)`, which names its options as keywords.

In a package with a public name, these modules are `_reader` and `_writer`.
"""

import gzip
import importlib
import inspect
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tracereel._errors import FormatError, UsageError
from tracereel._model.source import Source
from tracereel._util.files import file_errors, temporary_file_errors

_HEAD_BYTES = 4096
# By now every format has shown itself, so a large archive of something else is not unpacked.
_PROOF_BYTES = 80 << 20
_GZIP = b"\x1f\x8b"
_OTHER_CONTAINERS = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ\0": "compressed with xz",
    b"BZh": "compressed with bzip2",
    _GZIP: "compressed with gzip more than once",
}


class Format(NamedTuple):
    name: str
    package: str
    extensions: tuple[str, ...]
    is_readable: bool = True

    def module(self, part: str = "") -> Any:
        part = f"._{part}" if part else ""
        return importlib.import_module(f"tracereel.formats.{self.package}{part}")


FORMATS = (
    Format("reel", "_reel", (".reel",)),
    Format("tracy", "tracy", (".tracy",)),
    Format("parquet", "_parquet", (".parquet",)),
    Format("ctf", "ctf", ()),
    Format("easy_profiler", "_easy_profiler", (".prof",)),
    Format("chrome", "_chrome", (".json", ".json.gz")),
    Format("perfetto", "_perfetto", (".pftrace", ".perfetto-trace")),
    Format("oneprof", "oneprof", ()),
    Format("pstats", "_pstats", (".pstats",), is_readable=False),
    Format("folded", "_folded", (".folded",), is_readable=False),
)


#: The keywords that some format's reader takes.
READER_OPTIONS = ("pair", "pair_key", "symbols", "metric_list")


def open_source(path: str, strict: bool = False, **options: Any) -> Source:
    """Open a trace of any format, recognised by its content."""
    return _open(path, lambda plain: _open_as(plain, path, strict, options))


def open_among_others(path: str, strict: bool, options: dict[str, Any]) -> Source:
    """The options are for all the traces, so its format passes over those of other formats."""
    return _open(path, lambda plain: _open_as(plain, path, strict, options, READER_OPTIONS))


def is_trace(path: str) -> bool:
    """Of a file, by its first bytes. A gzipped one is taken for a trace."""
    with suppress(OSError):
        head = _head(path) if os.path.isfile(path) else b""
        return head.startswith(_GZIP) or bool(head and _format_of(path, head))
    return False


def is_one_trace(folder: str) -> bool:
    """Else it is a folder of traces. A folder of CTF traces is one, unless it has others too."""
    entry = _format_of(folder, b"")
    if not entry or entry.name != "ctf":
        return bool(entry)
    for parent, folders, names in os.walk(folder):
        folders[:] = [] if "metadata" in names else folders
        if "metadata" not in names and any(is_trace(os.path.join(parent, n)) for n in names):
            return False
    return True


def writer_for(path: str, name: str | None, options: dict[str, Any]) -> Any:
    entry = format_for(path, name)
    write = entry.module("writer").write
    refuse_options(path, entry.name, options.keys() - _keywords(write, 2))
    return write


def format_for(path: str, name: str | None) -> Format:
    """The format of this name, or else that of the path's extension."""
    for entry in FORMATS:
        if name == entry.name or (name is None and path.lower().endswith(entry.extensions)):
            return entry
    problem = (
        f"there is no format {name!r}"
        if name
        else "its extension names no format, so give one with --to"
    )
    known = ", ".join(
        f"{entry.name} ({' '.join(entry.extensions) or 'a folder'})" for entry in FORMATS
    )
    raise UsageError(f"{path}: {problem}; the formats are {known}")


def refuse_options(path: str, format_name: str, unknown: Iterable[str]) -> None:
    for option in unknown:
        flag = f" (--{option.replace('_', '-')})" * ("_" in option)
        raise UsageError(f"{path}: the {format_name} format has no option {option!r}{flag}")


def _keywords(function: Any, fixed: int) -> list[str]:
    return list(inspect.signature(function).parameters)[fixed:]


def _head(path: str) -> bytes:
    if os.path.isdir(path):
        return b""
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)


def _format_of(path: str, head: bytes) -> Format | None:
    readable = (entry for entry in FORMATS if entry.is_readable)
    return next((entry for entry in readable if entry.module().recognises(path, head)), None)


def _open(path: str, open_plain: Callable[[str], Source]) -> Source:
    with file_errors(path, "read"):
        if not os.path.isdir(path) and not os.path.isfile(path):
            os.stat(path)
            raise FormatError(f"{path}: not a regular file; save the trace to one first")
        if not _head(path).startswith(_GZIP):
            return open_plain(path)
        return _open_gzipped(path, open_plain)


def _open_as(
    path: str, name: str, strict: bool, options: dict[str, Any], optional: Iterable[str] = ()
) -> Source:
    head = _head(path)
    if entry := _format_of(path, head):
        open_source = entry.module("reader").open_source
        foreign = options.keys() - _keywords(open_source, 3)
        refuse_options(name, entry.name, foreign - {*optional})
        own = {option: options[option] for option in options.keys() - foreign}
        source: Source = open_source(path, name, strict, **own)
        return source
    if os.path.isdir(path):
        for inner in sorted(os.path.join(name, file) for file in os.listdir(path)):
            if is_trace(inner):
                advice = f"name one, such as {inner}, or `merge` them first"
                raise FormatError(f"{name}: it is a folder of traces, and not one; {advice}")
    if not head and not os.path.isdir(path):
        raise FormatError(f"{name}: not a trace: the file is empty")
    for magic, description in _OTHER_CONTAINERS.items():
        if head.startswith(magic):
            raise FormatError(f"{name}: not a trace: it is {description}; unpack it first")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise FormatError(f"{name}: not a trace: it is UTF-16 text; save it as UTF-8")
    if head[257:262] == b"ustar":
        raise FormatError(f"{name}: not a trace: it is a tar archive; unpack it first")
    known = ", ".join(entry.name for entry in FORMATS if entry.is_readable)
    kind = "a folder with no" if os.path.isdir(path) else "not a"
    raise FormatError(f"{name}: {kind} trace in a format that tracereel reads ({known})")


def _open_gzipped(path: str, open_plain: Callable[[str], Source]) -> Source:
    """Readers map their files, so they get an unpacked copy that lasts as long as they do."""
    with temporary_file_errors():
        descriptor, copy = tempfile.mkstemp(prefix="tracereel-")
    try:
        fault = None
        with temporary_file_errors(), open(descriptor, "wb") as unpacked, gzip.open(path) as packed:
            try:
                # Unlike `read`, this gives up nothing that it had unpacked before a fault.
                while data := packed.read1(1 << 20):
                    unpacked.write(data)
                    if 0 <= unpacked.tell() - _PROOF_BYTES < len(data):
                        unpacked.flush()
                        if not _format_of(copy, _head(copy)):
                            break
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                fault = f"its gzip layer is damaged: {error}"
        if fault and not os.path.getsize(copy):
            raise FormatError(f"{path}: {fault}")
        source = open_plain(copy)
        source.report_damage([{"reason": fault}] if fault else [])
    except BaseException:
        os.unlink(copy)
        raise
    source.remove_when_closed(copy)
    return source
