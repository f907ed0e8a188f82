"""The formats, and finding the right one. A new format is one package and one entry here.

A format's package has, each imported only when needed (the first two if it is readable):

- `recognises(path, head)`, which looks at the first bytes of a file, or at a folder;
- `_reader.open_source(path, name, strict, **options)`, which returns a Source;
- `_writer.write(source, path, **options)`.

Its entry declares those options. The commands' flags follow from that, so `--help` imports this
file, and it must not load NumPy or pyarrow.
"""

import importlib
import os
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypedDict

from tracereel._errors import FormatError, UsageError
from tracereel._util.files import file_errors, temporary_file_errors
from tracereel._util.option import Option, options_of, split_keywords

if TYPE_CHECKING:
    from tracereel._model.source import Source

_Path = str | os.PathLike[str]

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


class _NoOptions(TypedDict):
    pass


class _CtfOptions(TypedDict, total=False):
    pair: Annotated[
        Sequence[Sequence[str]],
        Option(
            "EVENT",
            "CTF: make zones from the first event to the second.",
            value_count=2,
            is_repeatable=True,
        ),
    ]
    pair_key: Annotated[
        str | None, Option("FIELD", "CTF: pair by this field's value, and not by thread.")
    ]
    symbols: Annotated[
        _Path | Sequence[_Path],
        Option("BINARY", "CTF: name functions from this.", is_repeatable=True, is_path=True),
    ]


class _OneprofOptions(TypedDict, total=False):
    metric_list: Annotated[
        _Path | None, Option("FILE", "oneprof: what its --metric-list printed.", is_path=True)
    ]


class _CompressionOptions(TypedDict, total=False):
    compression: Annotated[
        str, Option("MODE", "fast, slow, extreme, zstd (the default) or zstd:LEVEL.")
    ]
    streams: Annotated[
        int | None,
        Option("N", "Compressors that work in parallel, from 1 to 255.", is_integer=True),
    ]


class _TracyOptions(_CompressionOptions, total=False):
    tracy_version: Annotated[
        str | None, Option("VERSION", "For a .tracy: the release to suit, such as 0.9.1.")
    ]


class _OfOptions(TypedDict, total=False):
    of: Annotated[
        str | None,
        Option("zones|samples|both", "For .json and .pftrace; .folded and .pstats take one."),
    ]


class ReaderOptions(_CtfOptions, _OneprofOptions):
    """Those of all readers."""


class WriterOptions(_TracyOptions, _OfOptions):
    """Those of all writers."""


class Format(NamedTuple):
    name: str
    package: str
    extensions: tuple[str, ...]
    is_readable: bool = True
    reader_options: type = _NoOptions
    writer_options: type = _NoOptions
    #: Whether those who read it see which sites are muted.
    shows_muting: bool = False
    #: Whether it has that flag for tracereel alone, which would mark a marked name again.
    carries_muting: bool = False

    def module(self, name: str = "") -> ModuleType:
        """The package itself, or its "reader" or "writer"."""
        package = f"tracereel.formats.{self.package}"
        return importlib.import_module(f"{package}._{name}" if name else package)


FORMATS = (
    Format("reel", "_reel", (".reel",), writer_options=_CompressionOptions, shows_muting=True),
    Format("tracy", "tracy", (".tracy",), writer_options=_TracyOptions),
    Format("parquet", "_parquet", (".parquet",), shows_muting=True),
    Format("ctf", "ctf", (), reader_options=_CtfOptions, carries_muting=True),
    Format("easy_profiler", "_easy_profiler", (".prof",)),
    Format(
        "chrome", "_chrome", (".json", ".json.gz"), writer_options=_OfOptions, carries_muting=True
    ),
    Format("perfetto", "_perfetto", (".pftrace", ".perfetto-trace"), writer_options=_OfOptions),
    Format("oneprof", "oneprof", (), reader_options=_OneprofOptions),
    Format("pstats", "_pstats", (".pstats",), is_readable=False, writer_options=_OfOptions),
    Format("folded", "_folded", (".folded",), is_readable=False, writer_options=_OfOptions),
)
READER_OPTIONS, WRITER_OPTIONS = options_of(ReaderOptions), options_of(WriterOptions)


def open_source(path: str, strict: bool = False, **options: object) -> "Source":
    """Open a trace of any format, recognised by its content."""
    return _open(path, lambda plain: _open_plain(plain, path, strict, options, ignored=()))


def open_among_others(path: str, strict: bool, options: Mapping[str, object]) -> "Source":
    """`open_source` for one of many traces. It ignores the options that are for other formats."""
    return _open(path, lambda plain: _open_plain(plain, path, strict, options, READER_OPTIONS))


def is_trace(path: str) -> bool:
    """Whether a file's first bytes are those of a trace. A gzipped file is taken for one."""
    with suppress(OSError):
        head = _head(path) if os.path.isfile(path) else b""
        return head.startswith(_GZIP) or bool(head and _format_of(path, head))
    return False


def is_one_trace(folder: str) -> bool:
    """Whether a folder is one trace, and not a folder of traces.

    A folder of CTF traces is one, unless it has traces of other formats too.
    """
    entry = _format_of(folder, b"")
    if not entry or entry.name != "ctf":
        return bool(entry)
    for parent, folders, names in os.walk(folder):
        if "metadata" in names:
            folders.clear()
        elif any(is_trace(os.path.join(parent, n)) for n in names):
            return False
    return True


def writer_for(path: str, name: str | None, options: Collection[str]) -> Callable[..., None]:
    """The `write` of the format that `format_for` finds, which must have these options."""
    entry = format_for(path, name)
    refuse_options(path, entry.name, {*options} - entry.writer_options.__annotations__.keys())
    write: Callable[..., None] = entry.module("writer").write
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


def refuse_options(path: str, format_name: str, unknown: Collection[str]) -> None:
    if unknown:
        option = min(unknown)
        flag = f" (--{option.replace('_', '-')})" if "_" in option else ""
        raise UsageError(f"{path}: the {format_name} format has no option {option!r}{flag}")


def _head(path: str) -> bytes:
    if os.path.isdir(path):
        return b""
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)


def _format_of(path: str, head: bytes) -> Format | None:
    readable = (entry for entry in FORMATS if entry.is_readable)
    return next((entry for entry in readable if entry.module().recognises(path, head)), None)


def _open(path: str, open_plain: Callable[[str], "Source"]) -> "Source":
    with file_errors(path, "read"):
        if not os.path.isdir(path) and not os.path.isfile(path):
            os.stat(path)
            raise FormatError(f"{path}: not a regular file; save the trace to one first")
        if not _head(path).startswith(_GZIP):
            return open_plain(path)
        return _open_gzipped(path, open_plain)


def _open_plain(
    path: str, name: str, strict: bool, options: Mapping[str, object], ignored: Collection[str]
) -> "Source":
    """`name` is what the user calls it, and `path` may be an unpacked copy."""
    head = _head(path)
    if entry := _format_of(path, head):
        keywords, unknown = split_keywords(options, entry.reader_options.__annotations__)
        refuse_options(name, entry.name, unknown.keys() - ignored)
        source: Source = entry.module("reader").open_source(path, name, strict, **keywords)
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


def _open_gzipped(path: str, open_plain: Callable[[str], "Source"]) -> "Source":
    """Readers map their files, so they get an unpacked copy that lasts as long as they do."""
    import gzip
    import tempfile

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
