"""The targets. Each takes bytes, works in the current folder, and may raise only a TraceError.

An input's first byte picks one of `uses.USES`. What follows is one or more pieces, such as the
files of a folder. Checksums and compression are added here, so that mutations get past them.
"""

import functools
import io
import json
import os
import socket
import struct
import tempfile
import traceback
import warnings
import zlib
from contextlib import chdir, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from uses import read_and_use

import tracereel
from tracereel._collector._pool import TickConverter
from tracereel._collector.collector import Collector
from tracereel._collector.keeping.keeper import Keeper, Rule
from tracereel._collector.launch.options import Options
from tracereel._collector.recovery.recover import recover
from tracereel._collector.remote import server
from tracereel._collector.remote.captures import Captures
from tracereel._collector.remote.export import Reply
from tracereel._collector.session import Session
from tracereel._columnar.keys import compile_match
from tracereel._model.schemas import SCHEMAS
from tracereel._util.parallel import on_one_core
from tracereel._util.patterns import compile_patterns
from tracereel.formats._easy_profiler import client, protocol
from tracereel.formats._reel import layout
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats.tracy import _versions, container

SEPARATOR = b"\n<part>\n"
SESSION = "tracereel-0000000000000000"
POOL = "1-00000000.pool"
#: As in pool.h.
POOL_MAGIC, POOL_HEADER_BYTES, POOL_CHUNK_BYTES = b"tlrpool1", 4096, 16_384
DATA = Path(__file__).resolve().parent.parent / "tests" / "data"


class Unusable(Exception):
    """The input cannot be made into a file."""


def run(target, data):
    with (
        tempfile.TemporaryDirectory(prefix="tracereel-fuzz-") as folder,
        chdir(folder),
        on_one_core(),
        warnings.catch_warnings(),
        suppress(tracereel.TraceError, Unusable),
    ):
        warnings.simplefilter("error", RuntimeWarning)  # NumPy's, of overflow
        warnings.simplefilter("ignore", tracereel.TraceWarning)
        TARGETS[target](data[:1], *data[1:].split(SEPARATOR))


def place_of(error):
    """Errors of one type from one line of ours count as one fault."""
    cause = error.__cause__ if isinstance(error, AssertionError) and error.__cause__ else error
    frames = traceback.extract_tb(cause.__traceback__)
    frame = ([f for f in frames if "tracereel/" in f.filename] or frames)[-1]
    return f"{type(error).__name__} {os.path.basename(frame.filename)}:{frame.lineno}"


def any_file(use, *pieces):
    read_and_use(_write("trace", b"".join(pieces)), use)


def reel_chunks(use, *pieces):
    read_and_use(reel_of(pieces), use)


def reel_recover(use, *pieces):
    """The chunks of a file, and then perhaps a pool."""
    pool = next((n for n, piece in enumerate(pieces) if piece.startswith(POOL_MAGIC)), len(pieces))
    if pieces[pool:]:
        _session_with_pool(*pieces[pool:])
    path = reel_of(pieces[:pool])
    read_and_use(recover(path, path, "recovered.reel").path, use)


def pool(use, header, *chunks, keeps_slow=False):
    """Whatever the program wrote there, the collector must write a sound file."""
    session, version = _session_with_pool(header, *chunks), layout.version_for(keeps_slow)
    with (
        open("trace", "wb") as file,
        Appender(file, parse_settings("fast", 1), version) as appender,
    ):
        collector = Collector(session, appender, lambda: (TickConverter(0, 0, 2.5), 0))
        if keeps_slow:
            appender.set_metadata({"keeps_slow": True})
            collector.keeper = Keeper(collector.tables, Rule(1000, ["outer"]), ["app"], None, None)
        for _ in range(4):
            collector.run_round()
        Captures(session, collector, "trace", print, print, list, print).frame_times_us()
        collector.run_round(is_last=True)
        collector.finish({"clean": True})
    try:
        with tracereel.open("trace", strict=True) as trace:
            trace._source.check()
    except tracereel.TraceError as error:
        raise AssertionError("the collector wrote a damaged file") from error
    if use.isalpha():
        read_and_use("trace", use)


def tracy_container(use, *pieces):
    with container.open(_write("trace", b"".join(pieces))) as file:
        file.peek(), file.skip(70_000), file.unpack("<qI"), file.read()


def tracy_payload(use, *pieces):
    with container.open("trace", "wb", compression="zstd:1", streams=1) as file:
        file.write(b"".join(pieces))
    read_and_use("trace", use)


def ctf(use, metadata, *streams):
    _write("trace/metadata", metadata)
    for number, stream in enumerate(streams):
        _write(f"trace/stream_{number}", stream)
    read_and_use("trace", use)


def oneprof_result(use, result, metric_list=b"", *samples):
    _write("trace/result.1.bin", result)
    pid = int.from_bytes(result[:4], "little")
    if metric_list:
        _write("trace/metric-list.txt", metric_list)
    for number, data in enumerate(samples):
        _write(f"trace/data.{pid}.{f'{number}.bin' if metric_list else 'query'}", data)
    read_and_use("trace", use)


def oneprof_report(use, report, *metric_list):
    if metric_list:
        _write("metric-list.txt", metric_list[0])
    read_and_use(_write("trace", report), use)


def parquet(use, manifest, *tables):
    """Each table is its name and its columns, in JSON. Parquet's own bytes are Arrow's to parse."""
    os.makedirs("trace/sites")
    for table in tables:
        try:
            name, columns = json.loads(table)
            path = f"trace/{name if name in SCHEMAS else 'typed_events/0'}/part-00000.parquet"
            pq.write_table(pa.table(dict(columns)), _write(path, b""))
        except (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
            raise Unusable from None
        if name == "zones":  # Its size tells the reader that we wrote it.
            manifest = manifest.replace(b'"SIZE"', b"%d" % os.path.getsize(path))
    _write("trace/tracereel.json", manifest)
    read_and_use("trace", use)


def switch_log(use, *pieces):
    with tracereel.open(DATA / "easy_profiler" / "game-2.1.0.prof") as trace:
        trace.save("trace.reel", switch_log=_write("log", b"".join(pieces)))
    with tracereel.open("trace.reel") as trace:
        trace.stats()


class _Connection:
    """A socket whose peer has sent these pieces, one for each read, and has closed."""

    def __init__(self, pieces):
        self._pieces = [piece for piece in reversed(pieces) if piece]

    def recv(self, size, flags=0):
        piece = self._pieces.pop() if self._pieces else b""
        if rest := piece if flags & socket.MSG_PEEK else piece[size:]:
            self._pieces.append(rest)
        return piece[:size]

    def getsockname(self):
        return protocol.LOOPBACK, 0

    def _do_nothing(self, *arguments):
        pass

    sendall = sendfile = setsockopt = settimeout = shutdown = close = _do_nothing


class _CapturesOfNothing(Captures):
    """It has no collector's thread to wait for, and starts no process to convert."""

    def _between_rounds(self, job):
        return None

    def _convert(self, file, since_ns, as_reel):
        os.write(file.fileno(), b"capture")
        return Reply(remarks=("a remark",))


def remote_server(use, *pieces):
    collector, said = Collector(None, None, None), []
    captures = _CapturesOfNothing(Session("."), collector, "trace", None, None, list, said.append)
    listener = server.Server(_Connection([]), captures)
    listener._clients.append(peer := server._Client(_Connection(pieces)))
    listener._serve(peer)
    assert set(said) <= {"a remark"}, said  # The server catches its bugs, and says them.


class _HastyClient(client._Client):
    def _wait(self, seconds):
        return True


def remote_client(use, *pieces):
    file = io.BytesIO()
    # `receive_capture` explains these.
    with suppress(protocol.ProtocolError, EOFError, client.ServerFailure):
        _HastyClient(_Connection(pieces), file).capture(0, print)
    read_and_use(_write("trace", file.getvalue()), use)


_TEXT_PARSERS = (
    protocol.parse_address,
    parse_settings,
    compile_match,
    _versions.parse,
    lambda text: compile_patterns([text]),
    lambda text: Options(last=text).window(),
    lambda text: Options(min_duration=text).shortest_ns(),
    lambda text: Options(metrics_interval=text).metrics_interval_ns(),
)


def options(use, *pieces):
    for parse in _TEXT_PARSERS:
        with suppress(tracereel.UsageError):
            parse(os.fsdecode(b"".join(pieces)))


def _write(path, data):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    Path(path).write_bytes(data)
    return path


def reel_of(pieces):
    """In turn: a chunk's kind, flags, table, rows, start and end, in JSON; and its payload.

    A codec and a raw size may follow the end, and the payload is then as it is stored.
    """
    data = layout.file_header()
    for number, (head, raw) in enumerate(zip(pieces[::2], pieces[1::2], strict=False)):
        try:
            kind, flags, table, *numbers = json.loads(head)
            codec, raw_size = numbers[3:] or (layout.STORED, len(raw))
            numbers = *numbers[:3], raw_size, len(raw), zlib.crc32(raw)
            data += layout.Chunk(kind, codec, flags, table, number, *numbers).pack() + raw
        except (ValueError, TypeError, AttributeError, RecursionError, struct.error):
            raise Unusable from None
    return _write("trace", data)


def _session_with_pool(header, *chunks):
    sizes = POOL_HEADER_BYTES, *[POOL_CHUNK_BYTES] * len(chunks)
    padded = (
        piece[:size].ljust(size, b"\0")
        for piece, size in zip((header, *chunks), sizes, strict=True)
    )
    _write(f"{SESSION}/{POOL}", b"".join(padded))
    return Session(SESSION)


TARGETS = {
    "reel-file": any_file,
    "reel-chunks": reel_chunks,
    "reel-recover": reel_recover,
    "pool": pool,
    "pool-keep-slow": functools.partial(pool, keeps_slow=True),
    "tracy-container": tracy_container,
    "tracy-payload": tracy_payload,
    "ctf-tsdl": ctf,
    "ctf-json": ctf,
    "ctf-packets": ctf,
    "ctf-own": ctf,
    "easy-profiler": any_file,
    "remote-server": remote_server,
    "remote-client": remote_client,
    "switch-log": switch_log,
    "oneprof-result": oneprof_result,
    "oneprof-report": oneprof_report,
    "chrome": any_file,
    "perfetto": any_file,
    "parquet": parquet,
    "options": options,
}
