"""Writes each target's first inputs: our test files, and what our writers and the probe make."""

import gzip
import itertools
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir, closing, suppress
from pathlib import Path

import targets
from targets import DATA, POOL_CHUNK_BYTES, POOL_HEADER_BYTES, SEPARATOR

import tracereel
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel.formats._easy_profiler.protocol import HELLO_DESCRIPTOR, Message, pack, pack_text
from tracereel.formats._reel import _writer, codecs
from tracereel.formats._reel.appender import parse_settings
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import IS_COPY, Kind
from tracereel.formats._reel.payloads import rows_payload
from tracereel.formats._shared.protobuf._wire import whole_packets

HERE = Path(__file__).resolve().parent
sys.path.append(str(DATA.parent / "tracy"))
import by_hand  # noqa: E402

#: Some rows of every table.
SCENE = {
    "tracks": [(0, "thread", "main", 7, 7, "app"), (1, "gpu", "queue", 7, None, "app")],
    "sites": [(0, "run", "run", "a.py", 3, 255, "python"), (1, "step", *[None] * 5)],
    "zones": [
        (0, 0, None, 1000, 9000, "text", '{"n": 1}'),
        (0, 1, "own", 2000, 1000, None, '{"stack_id": 1, "color": "#102030"}'),
        (0, 1, None, 2500, 3000, None, None),
        (1, 1, None, 4000, None, None, None),
    ],
    "instants": [
        (0, "hello", 1500, "error", '{"a": [1]}'),
        (0, "v", 1600, "value", '{"value": "x"}'),
    ],
    "counters": [
        (0, "depth", 2100, 3.0, "bytes", 3, None, "cumulative"),
        (None, "load", 2200, 0.5, "%", None, None, None),
    ],
    "frames": [("tick", 1000, 4000), ("tick", 5000, 4000)],
    "switches": [(0, 3000, 500, 1, True, 9)],
    "flows": [(1, "send", 0, 2600), (1, "send", 1, 4500)],
    "locks": [(0, "lock", 3000, 100, 10, False, True, 1, 0)],
    "allocations": [(0, "heap", 3100, 100, 4096, 64, True, 0, 1, 1)],
    "samples": [
        (0, 3200, [1, 0], False, *[None] * 9),
        (1, 3300, [1, 0], True, [7, 2], 300, 3, 3500, "gil", None, 0, 1, 7),
    ],
    "stacks": [(1, [1, 0])],
    "images": [(1000, 4, 4, b"12345678", "dxt1", False)],
    "stalls": [(0, 6000, 10)],
    "losses": [(0, 7000, 7100, 2, "dropped")],
    "requests": [(1, 0, "GET /{n}", "GET /7", 2000, 3000, True, "GET", "/{n}", "/7", 200)],
    "request_work": [(1, 0, 2000, 3000, None)],
    "queries": [(0, "SELECT ?", "SELECT %s", 2600, 100, False, 1, "a.py", 4)],
    "http_calls": [(0, "GET a:80", "GET http://a:80/", 2800, 100, True, 1, "a.py", 5, 200)],
    "imports": [(0, "json", 1100, 100, True, "a.py", 1)],
    "collections": [(0, 1300, 100, 2, 7)],
}
# Small inputs run faster.
_FEW_TABLES = [[*SCENE][first : first + 3] for first in range(2, len(SCENE), 3)]


def main(folder):
    shutil.rmtree(folder, ignore_errors=True)
    warnings.simplefilter("ignore", tracereel.TraceWarning)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _write_scene(path="scene.reel")
        makers = (_reel, _recording, _tracy, _ctf, _easy_profiler, _oneprof, _exchange)
        makers += (_parquet, _options)
        found = [(t, b"-" + SEPARATOR.join(pieces)) for make in makers for t, *pieces in make()]
    kept = (DATA.parent / "fuzz").glob("*/*")
    found += [(p.parent.name, p.read_bytes()) for p in kept if p.parent.name in targets.TARGETS]
    for number, (target, data) in enumerate(found):
        (folder / target).mkdir(parents=True, exist_ok=True)
        (folder / target / str(number)).write_bytes(data)


def _write_scene(tables=SCENE, path="part.reel"):
    with closing(TraceBuilder("scene")) as source:
        source.metadata = {"command": ["app"], "ending": {"clean": True, "how": "exit"}}
        source.metadata |= {"pid": 7, "unix_offset_ns": 10**18, "kept_since_ns": 5}
        for table in {"tracks", "sites", *tables}:
            for row in SCENE[table]:
                source.add(table, row)
        _writer.write(source, path)
    return path


def _converted(format_name, path="scene.reel", **options):
    target = Path(tempfile.mkdtemp(dir="."), "converted")
    with tracereel.open(path) as trace:
        trace.save(target, format_name, **options)
    return target


def _read(folder, pattern):
    return [path.read_bytes() for path in sorted(folder.glob(pattern)) if path.is_file()]


def _chunks(path, as_rows=False):
    """A .reel's chunks. `as_rows` gives JSON, where mutations go further than in Arrow."""
    with closing(ChunkFile(path, path)) as file, tracereel.open(path) as trace:
        file.scan()  # An unfinished file has no index.
        for c in file.chunks:
            kind, raw = c.kind, file.payload(c)
            if as_rows and kind == Kind.ARROW and c.table != "images":
                kind, raw, *_ = rows_payload(c.table, getattr(trace, c.table).to_pylist())
            if not c.flags & IS_COPY and kind != Kind.INDEX:
                yield json.dumps([kind, c.flags, c.table, c.rows, c.start_ns, c.end_ns]).encode()
                yield raw


def _reel():
    events = _converted("reel", _folder_of(_read(HERE / "samples", "tsdl*")))
    for path in (*DATA.glob("*.reel"), Path("scene.reel"), events):
        yield "reel-file", path.read_bytes()
        yield "reel-chunks", *_chunks(path)
    yield "reel-file", gzip.compress(Path("scene.reel").read_bytes())
    for compression in ("fast", "zstd"):
        raw = json.dumps({"a": [0] * 100}).encode()
        wanted = parse_settings(compression).compression
        codec, stored = codecs.compress(raw, wanted, is_planes=False)
        yield "reel-chunks", b'[1, 0, "", 0, 0, 0, %d, %d]' % (codec, len(raw)), stored
    # Writers read back what other formats put into the metadata.
    for path in (DATA / "tracy/demo-0.14.0-crash.tracy", DATA / "oneprof/two-tiles"):
        with tracereel.open(path) as trace:
            metadata = json.dumps(trace.metadata).encode()
        head, _, *rest = _chunks(_write_scene(["zones", "counters"]), as_rows=True)
        yield "reel-chunks", head, metadata, *rest
    for tables in (*_FEW_TABLES, SCENE):
        yield "reel-chunks", *_chunks(_write_scene(tables), as_rows=True)
    for name in ("sampled.reel", "version-2.reel"):
        yield "reel-chunks", *_chunks(_converted("reel", DATA / name), as_rows=True)


def _record_and_copy_midway():
    command = sys.executable, HERE / "samples/program.py"
    environment = os.environ | {"TRACEREEL_POOL_DIR": os.getcwd()}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE) as process:
        while not _copy_if_waiting("run.reel", "cut.reel"):
            assert process.poll() is None
            time.sleep(0.1)


def _copy_if_waiting(path, copy):
    not_begun = FileNotFoundError, tracereel.FormatError
    with suppress(*not_begun), tracereel.open(shutil.copy(path, copy)) as trace:
        return "waits" in trace.zones["name"].to_pylist()
    return False


def _recording():
    _record_and_copy_midway()
    (path,) = Path().glob("*.pool")
    data = path.read_bytes()
    pool = [data[:128]]
    for start in range(POOL_HEADER_BYTES, len(data), POOL_CHUNK_BYTES):
        if slots := struct.unpack_from("<I", data, start + 4)[0]:
            pool.append(b"\3" + data[start + 1 : start + 64 + 16 * slots])  # sealed
    yield "pool", *pool
    yield "pool-keep-slow", *pool
    with tracereel.open("cut.reel") as trace:
        session = trace.metadata["session"].encode()
    cut = [
        piece.replace(session, targets.SESSION.encode()).replace(
            path.name.encode(), targets.POOL.encode()
        )
        for piece in _chunks("cut.reel")
    ]
    yield "reel-chunks", *cut
    yield "reel-chunks", *_chunks("run.reel")
    yield "reel-recover", *cut
    yield "reel-recover", *cut, *pool


def _tracy():
    for path in (DATA / "tracy").glob("*.tracy"):
        if path.stat().st_size < 14_000:
            yield "tracy-container", path.read_bytes()
    yield "tracy-payload", by_hand.payload_of(DATA / "tracy/import-0.14.0.tracy")
    yield "tracy-payload", by_hand.payload_of(_converted("tracy"))
    contents = {
        "zones": [by_hand.zone(5, [by_hand.zone(1, [], 2)], 9)],
        "lock_events": [(1, 0, 0), (2, 0, 1), (3, 1, 3), (4, 0, 2), (5, 1, 4)],
        "gpu_zones": [(1, 5), (7, -1)],
        "turns": [(1, 5, 103), (7, 9, 1)],
    }
    for version in ((0, 7, 5), (0, 8, 2), (0, 9, 2), (0, 11, 2), (0, 13, 4), (0, 14, 0)):
        yield "tracy-payload", by_hand.capture(version, **contents)


def _folder_of(pieces):
    folder = Path(tempfile.mkdtemp(dir="."))
    for name, data in zip(("metadata", "stream"), pieces, strict=True):
        (folder / name).write_bytes(data)
    return folder


def _ctf():
    yield "ctf-tsdl", *_read(HERE / "samples", "tsdl*")
    yield "ctf-tsdl", *_read(HERE / "samples", "rules*")
    yield "ctf-json", *_read(HERE / "samples", "ctf2*")
    for path in (DATA / "ctf").rglob("metadata"):
        packed, streams = path.read_bytes(), [data[:4096] for data in _read(path.parent, "ch_1")]
        yield "ctf-packets", packed, *streams
        text = b"".join(packed[at + 37 : at + 4096].rstrip(b"\0") for at in (0, 4096))
        yield "ctf-tsdl", text, *streams
    for tables in _FEW_TABLES:
        own = _converted("ctf", _write_scene(tables))
        yield "ctf-own", *_read(own, "metadata"), *map(_without_padding, _read(own, "[!m]*"))


def _without_padding(packet):
    content_bits = packet[24:32]
    return packet[:32] + content_bits + packet[40 : int.from_bytes(content_bits, "little") // 8]


def _easy_profiler():
    folder = DATA / "easy_profiler"
    for data in (*_read(folder, "**/*.prof"), _converted("easy_profiler").read_bytes()):
        yield "easy-profiler", data
    for data in _read(folder, "*.log"):
        yield "switch-log", data
    yield "remote-client", *_read(folder, "remote/server-to-client.bin")
    yield "remote-server", *_read(folder, "remote/client-to-server.bin")
    yield "remote-server", pack(Message.SET_STATUS, 0, 1), pack(Message.ASK_FRAME_TIME)
    hello = pack(Message.SET_STATUS, HELLO_DESCRIPTOR, 1)
    yield "remote-server", hello, pack(Message.START), pack(Message.STOP)
    welcome, reel = pack(Message.GREETING, 0, 0, 0) + pack(Message.WELCOME), Path("scene.reel")
    yield "remote-client", welcome, pack_text(Message.FAILURE, "why")
    blocks = pack(Message.BLOCKS, reel.stat().st_size), reel.read_bytes(), pack(Message.BLOCKS_END)
    yield "remote-client", welcome, pack_text(Message.WARNING, "what"), *blocks


def _oneprof():
    for folder in (*(DATA / "oneprof").iterdir(), _converted("oneprof")):
        metric_list = b"".join(_read(folder, "metric-list.txt"))
        row_bytes = 16 * metric_list.count(b"Metric ") or 256
        samples = [data[: 6 * row_bytes] for data in _read(folder, "data.*")]
        yield "oneprof-result", *_read(folder, "result.*"), metric_list, *samples
        for report in _read(folder, "expected.*.txt"):
            yield "oneprof-report", report[:2000]
            yield "oneprof-report", report[:1000], metric_list
    timeline = b'Thread 1 Device 0 : "k" [ns] 1 (append) 2 (submit) 3 (start) 4 (end)\n'
    yield "oneprof-report", timeline * 2


def _exchange():
    for name, tables in itertools.product(("chrome", "perfetto"), _FEW_TABLES[:3]):
        yield name, _converted(name, _write_scene(tables)).read_bytes()
    for data in map(gzip.decompress, _read(DATA / "chrome", "*.json.gz")):
        yield "chrome", data[:2500]
        yield "chrome", b'{"traceEvents":[' + data[len(data) // 2 :][:2000] + data[-500:]
    for data in map(gzip.decompress, _read(DATA / "chrome", "*.pftrace.gz")):
        yield "perfetto", data[: whole_packets(data, 0, 3000)]
    yield "chrome", *_read(HERE / "samples", "chrome.json")


def _parquet():
    for names, size in [(["zones"], 0), *((names, "SIZE") for names in _FEW_TABLES)]:
        path = _write_scene(names)
        manifest = json.loads((_converted("parquet", path) / "tracereel.json").read_text())
        with tracereel.open(path) as trace:
            tables = {n: getattr(trace, n).to_pydict() for n in ("tracks", "sites", *names)}
        tables.get("images", {}).pop("data", None)
        tables["typed"] = {"ts_ns": [1, 2], "stream": ["a", "a"], "n": [3, 4]}
        manifest["parts"][0] |= {"zones_bytes": size, "events": {"e": "typed_events/0"}}
        yield "parquet", *(json.dumps(piece).encode() for piece in (manifest, *tables.items()))


def _options():
    for text in ("1.5s", "100MB", "zstd:3", "[::1]:80", "host:1", "a.*/b.py", "~/x", "v0.9.1"):
        yield "options", text.encode()


main(Path(sys.argv[1]).resolve())
