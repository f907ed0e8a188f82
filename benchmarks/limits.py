"""Gives `stats` files that go past a limit, under caps on memory and on CPU time.

It exits with 1 if one of them is not answered by a line that names it, within the caps.
"""

import gzip
import os
import resource
import struct
import subprocess
import sys
import tempfile
import zlib
from contextlib import chdir
from pathlib import Path

import zstandard
from measure import ENVIRONMENT, TRACEREEL, heading, print_machine, row

from tracereel.formats._reel import layout

MOST_SECONDS, MOST_BYTES = 10, 1 << 30
MIB = 1 << 20
ZONE = b'{"ph":"X","name":"sound","pid":1,"tid":1,"ts":1,"dur":1}'
TSDL = """/* CTF 1.8 */
typealias integer { size = 32; align = 8; } := t0;
trace { major = 1; minor = 8; byte_order = le; };
"""


def json_with(member):
    return b'[%s,{"ph":"X","name":"odd","pid":1,"tid":1,"dur":1,%s},%s]' % (ZONE, member, ZONE)


def protobuf(number, payload):
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    return varint(number << 3 | 2) + varint(len(payload)) + payload


def perfetto_with(packet):
    track = protobuf(60, b"\x08\x01")
    return protobuf(1, b"\x50\x01" + track) + protobuf(1, b"\x50\x01" + packet)


def ctf_with(types, fields):
    event = f"event {{ name = e; fields := struct {{ {fields} }}; }};"
    return {"metadata": f"{TSDL}{types}\n{event}".encode(), "stream": b"\xff" * 64}


def time_of_300_years():
    return json_with(b'"ts":1e16')


def json_nested_a_million_deep():
    return json_with(b'"ts":5,"args":{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}")


def json_event_of_600_mib():
    before, after = json_with(b'"ts":5,"args":{"a":"@"}').split(b"@")
    return gzip.compress(before) + gzip.compress(b"a" * MIB) * 600 + gzip.compress(after)


def gzip_of_100_gib_of_zeros():
    return gzip.compress(bytes(100 * MIB)) * 1024


def perfetto_packet_of_1_gib():
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(bytes(MIB)) for _ in range(1024)) + packer.flush()
    return perfetto_with(protobuf(50, packed))


def perfetto_nested_5000_deep():
    annotation = b"\x20\x01"
    for _ in range(5000):
        annotation = protobuf(12, annotation)
    event = (
        b"\x48\x01\x58\x01" + protobuf(23, b"odd") + protobuf(4, protobuf(10, b"a") + annotation)
    )
    return perfetto_with(b"\x40\x01" + protobuf(11, event))


def reel_chunk_of_2_gib():
    packer = zstandard.ZstdCompressor(1).compressobj()
    packed = b"".join(packer.compress(bytes(MIB)) for _ in range(2048)) + packer.flush()
    sizes = 2048 * MIB, len(packed), zlib.crc32(packed)
    chunk = layout.Chunk(layout.Kind.METADATA, layout.ZSTD, 0, "", 0, 0, 0, 0, *sizes)
    return layout.file_header() + chunk.pack() + packed


def tracy_block_of_4_gib():
    return b"tr\xfdP\x01\x01" + struct.pack("<I", 2**32 - 1) + bytes(100)


def ctf_metadata_of_100_mib():
    return ctf_with(" " * 100 * MIB, "t0 a;")


def ctf_nested_5000_deep():
    return ctf_with("", "struct { " * 5000 + "t0 a;" + " } a;" * 5000)


def ctf_type_of_a_billion_fields():
    doubled = (f"typealias struct {{ t{n} a; t{n} b; }} := t{n + 1};" for n in range(30))
    return ctf_with("\n".join(doubled), "t30 a;")


def ctf_list_of_4_billion():
    return ctf_with("", "t0 n; t0 a[n];")


CASES = (
    time_of_300_years,
    json_nested_a_million_deep,
    json_event_of_600_mib,
    gzip_of_100_gib_of_zeros,
    perfetto_packet_of_1_gib,
    perfetto_nested_5000_deep,
    reel_chunk_of_2_gib,
    tracy_block_of_4_gib,
    ctf_metadata_of_100_mib,
    ctf_nested_5000_deep,
    ctf_type_of_a_billion_fields,
    ctf_list_of_4_billion,
)


def write(path, content):
    if isinstance(content, bytes):
        path.write_bytes(content)
        return
    path.mkdir()
    for name, data in content.items():
        write(path / name, data)


def set_caps():
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))


def is_answered(case):
    name = case.__name__
    # A child would count this process's peak as its own.
    if not (maker := os.fork()):
        write(Path(name), case())
        os._exit(0)
    os.waitpid(maker, 0)
    process = subprocess.Popen(
        [TRACEREEL, "stats", name],
        env=ENVIRONMENT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=set_caps,
    )
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    status = os.waitstatus_to_exitcode(status)
    seconds, mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    row(name, status, f"{seconds:.2f}", f"{mb:.0f}", said.replace(name, "FILE").split("\n")[0])
    return status in (0, 2) and name in said and "Traceback" not in said


print_machine()
heading("Past a limit", "File", "Status", "CPU seconds", "MB", "Message")
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    answered = [is_answered(case) for case in CASES]
sys.exit(not all(answered))
