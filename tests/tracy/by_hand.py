"""Containers and payloads put together with `struct`, with none of tracereel's code."""

import struct
from pathlib import Path

import lz4.block
import zstandard

BLOCK = 65_536
NEWEST = (0, 14, 0)
STRINGS = ["Frame", "work", "work.c", "main", "heat", "hello"]


def pack(layout, *values):
    return struct.pack(f"<{layout}", *values)


def listed(items):
    return pack("Q", len(items)) + b"".join(items)


def text(data):
    return pack("Q", len(data)) + data


def u24(value):
    return value.to_bytes(3, "little")


def ref(string):
    return pack("QB", STRINGS.index(string), 3)


def deltas(times, start=0):
    return [later - earlier for earlier, later in zip([start, *times], times, strict=False)]


def split_blocks(data):
    """A container's codec, its number of streams, and its stored blocks."""
    codec, streams, offset = {b"tlZ\4": (0, 1, 4), b"tZst": (1, 1, 4)}.get(
        data[:4], (*data[4:6], 6)
    )
    blocks = []
    while offset < len(data):
        (size,) = struct.unpack_from("<I", data, offset)
        blocks.append(data[offset + 4 : offset + 4 + size])
        offset += 4 + size
    return codec, streams, blocks


def payload_of(path):
    codec, streams, blocks = split_blocks(Path(path).read_bytes())
    decoders = [zstandard.ZstdDecompressor().decompressobj() for _ in range(streams)]
    found = []
    for number, block in enumerate(blocks):
        if codec:
            found.append(decoders[number % streams].decompress(block))
        else:
            history = found[number - streams] if number >= streams else b""
            found.append(lz4.block.decompress(block, BLOCK, dict=history))
    assert all(len(block) == BLOCK for block in found[:-1])
    return b"".join(found)


def save_blocks(blocks, path="hand.tracy"):
    """Each as a whole zstd frame."""
    stored = [zstandard.compress(block) for block in blocks]
    Path(path).write_bytes(b"tr\xfdP\1\2" + b"".join(pack("I", len(s)) + s for s in stored))
    return path


def save(payload, path="hand.tracy"):
    return save_blocks([payload[i : i + BLOCK] for i in range(0, len(payload), BLOCK)], path)


def zone(lead, children, tail, extra=0):
    return pack("hqII", -1, lead, extra, len(children)) + b"".join(children) + pack("q", tail)


def capture(
    version=NEWEST,
    zones=(),
    zone_count=0,
    lock_events=(),
    gpu_zones=(),
    points=(),
    turns=(),
    extras=(),
    strings=(),
):
    """Threads 7 and 8, of which the first has the zones. The last time is 1,000,000.

    `lock_events` are (time, thread, action), `gpu_zones` (start, end), and `turns`
    (start, end, state).
    """

    def since(least, data):
        return data if version >= least else b""

    def before(limit, data):
        return data if version < limit else b""

    pool = [*(string.encode() for string in STRINGS), *strings]
    core = pack("I", 0) + listed([pack("I", 0), pack("I", 1)])
    cores = listed([pack("I", 0) + listed([core])]) if version >= (0, 11, 2) else listed([core])
    section = (5).to_bytes(6, "little") + (9).to_bytes(6, "little") + u24(5)
    lock_times = deltas([event[0] for event in lock_events])
    events = [pack("qhBB", t, 0, *e[1:]) for t, e in zip(lock_times, lock_events, strict=True)]
    head = [
        b"tracy" + bytes(version) + before((0, 12, 3), pack("q", 0)),
        pack("qdqQQqBI12s", 1, 1.0, 1_000_000, 0, 42, 0, 2, 0, b"") + since((0, 9, 2), b"\0"),
        text(b"by hand")
        + text(b"hand")
        + pack("Q", 0)
        + since((0, 7, 6), pack("Q", 0))
        + text(b""),
        listed([pack("I", 0) + cores]) + pack("QqQI", 0, 0, 0, 0),
        listed([pack("QB", 0, 1) + listed([pack("qi", 0, -1)] * 2)]),
        listed([section]) if version == (0, 13, 4) else b"",
        since((0, 13, 5), listed([pack("H", 0) + listed([section])]) + listed([bytes(5)])),
        listed([pack("Q", 100 + number) + text(string) for number, string in enumerate(pool)]),
        listed([pack("QQ", 0, 100), pack("QQ", 1, 104)])
        + listed([pack("QQ", 7, 103)])
        + listed([]),
        listed([pack("Q", key) for key in (0, 7, 8)]) + listed([pack("Q", 0)]),
        listed([]) + listed([pack("Q", 0)]),
        listed([ref("work") + ref("main") + ref("work.c") + pack("II", 12, 0xCC6633)]),
        listed([pack("hQ", -1, 0)]) + since((0, 7, 15), listed([pack("hQ", -1, 0)])),
        listed(
            [
                pack("I3shBBqq", 1, u24(0), -1, 1, 1, 0, 0)
                + listed([pack("Q", 7), pack("Q", 8)])
                + listed(events)
            ]
        ),
        listed(
            [
                pack("Qq", 1, 3)
                + ref("hello")
                + pack("I", 2**32 - 1)
                + u24(0)
                + since((0, 13, 2), b"\0\2")
            ]
        ),
        listed([bytes(12), *extras]),
    ]

    def thread(key, count, tree, messages):
        flags = (
            since((0, 7, 9), pack("Q", 0)) + since((0, 7, 11), b"\0") + since((0, 11, 1), bytes(4))
        )
        lists = listed(messages) + since((0, 7, 14), listed([])) + listed([])
        return pack("QQ", key, count) + flags + pack("I", len(tree)) + b"".join(tree) + lists

    gpu_times = iter(deltas([time for times in gpu_zones for time in times]))
    timeline = [
        pack("qqh3sHQqq", 1, next(gpu_times), -1, u24(0), 1, 0, 1, next(gpu_times))
        + since((0, 12, 4), pack("H", 9))
        for _ in gpu_zones
    ]
    context = [
        pack("QBQfB", 0, 1, len(gpu_zones), 1.0, 8) + since((0, 7, 6), u24(0)),
        since((0, 7, 9), pack("Q", 0)) + since((0, 12, 4), listed([pack("q", 1) + u24(5)])),
        listed([pack("Q", 7) + listed(timeline)]),
        since((0, 12, 4), listed([pack("H", 9) + listed([pack("qd", 1, 2.5)])])),
    ]
    plot = [
        pack("BB", 0, 0) + since((0, 8, 3), pack("BBI", 0, 1, 0)) + pack("Qdd", 1, 0, 9),
        since((0, 7, 10), pack("d", sum(points))),
        listed([pack("qd", dt, time) for dt, time in zip(deltas(points), points, strict=True)]),
    ]
    turn_times = iter(deltas([time for start, end, _ in turns for time in (start, start, end)]))
    switches = [
        pack("qqqBbb", next(turn_times), next(turn_times), next(turn_times), 3, 100, state)
        + since((0, 7, 12), pack("Q", 0))
        + since((0, 11, 3), b"\3")
        for *_, state in turns
    ]
    tail = [
        pack("QQ", zone_count, zone_count),
        listed([thread(7, zone_count, zones, []), thread(8, 0, [], [pack("Q", 1)])]),
        pack("QQ", len(gpu_zones), 0) + listed([b"".join(context)] if gpu_zones else []),
        listed([b"".join(plot)]) + pack("QQ", 0, 0),
        listed([]) * 3 + since((0, 7, 8), pack("I", 0)) + listed([]),
        listed([pack("Q", 7) + listed(switches)] if turns else []),
        pack("Q", 1) + listed([pack("qqH", 1, 1, 0)]) + listed([]) * 255,
        listed([pack("QQ", 7, 42)]) + listed([pack("QqII", 7, 1, 1, 0)]),
        pack("QQ", 0, 0) + listed([]) + listed([pack("QI", 64, 3) + b"\x90" * 3]),
        before((0, 8, 5), listed([pack("QHQ", 1, 1, 64)])),
        since((0, 7, 9), listed([pack("QQ", 65, 64)])),
        since((0, 7, 9), listed([pack("Q", 64) + listed([pack("q", 4)]) * 6])),
        listed([pack("I", 6) + b"work.c" + pack("I", 2) + b"{}"]),
    ]
    return b"".join(head + tail)
