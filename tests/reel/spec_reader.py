"""A reader written from docs/formats/reel.md alone. It shares no code with tracereel."""

import itertools
import json
import struct
import zlib
from collections import namedtuple

import lz4.block
import zstandard

Chunk = namedtuple("Chunk", "offset size kind flags table rows start end payload")


def chunks(data):
    magic, version, crc = struct.unpack_from("<8sII", data)
    assert (magic, crc) == (b"\x89REEL\r\n\x1a", zlib.crc32(data[:12]))
    assert version in (1, 2)
    offset, expected_number = 16, 0
    while offset < len(data):
        sync, kind, codec, flags, table, number, rows, start, end, raw_size, size, crc, own_crc = (
            struct.unpack_from("<4sBBB17sIIqqIIII", data, offset)
        )
        stored = data[offset + 64 : offset + 64 + size]
        assert (sync, number) == (b"\xf7RL\x9e", expected_number)
        assert (own_crc, crc) == (zlib.crc32(data[offset : offset + 60]), zlib.crc32(stored))
        payload = stored
        if codec == 1:
            payload = lz4.block.decompress(stored, uncompressed_size=raw_size)
        elif codec == 2:
            payload = zstandard.decompress(stored)
        assert len(payload) == raw_size
        table = table.rstrip(b"\0").decode()
        yield Chunk(offset, 64 + size, kind, flags, table, rows, start, end, payload)
        offset, expected_number = offset + 64 + size, number + 1


def rows(data, table):
    for chunk in chunks(data):
        if (chunk.kind, chunk.table) == (2, table):
            columns = json.loads(chunk.payload)
            for index in range(chunk.rows):
                yield {name: values[index] for name, values in columns.items()}


def definitions(data, table):
    return {row["id"]: row for row in rows(data, table)}


def all_zones(data):
    found = [zone for chunk in chunks(data) if chunk.kind == 4 for zone in zones(chunk)]
    for lift in rows(data, "lifts"):
        for zone in found:
            is_within = lift["start_ns"] <= zone["start_ns"] <= lift["end_ns"] - zone["dur_ns"]
            if zone["track"] == lift["track"] and is_within and zone["depth"] > lift["depth"]:
                zone["depth"] -= 1
    return found


def sections_of(chunk):
    sections, offset = {}, 0
    while offset < len(chunk.payload):
        number, size = struct.unpack_from("<BI", chunk.payload, offset)
        sections[number] = chunk.payload[offset + 5 : offset + 5 + size]
        offset += 5 + size
    return sections


def zones(chunk):
    sections = sections_of(chunk)

    def unsigned(number, row):
        return int.from_bytes(sections.get(number, b"")[row :: chunk.rows], "little")

    def signed(number, row):
        return unsigned(number, row) >> 1 ^ -(unsigned(number, row) & 1)

    def texts(number):
        at = 0
        for row in range(chunk.rows):
            length = unsigned(number, row) - 1
            yield None if length < 0 else sections.get(number + 1, b"")[at : at + length].decode()
            at += max(0, length)

    unit = int.from_bytes(sections.get(0, b"\1"), "little")
    track, depth, end, waiting = 0, 0, chunk.start, []
    for row, (text, args) in enumerate(zip(texts(10), texts(12), strict=True)):
        if signed(1, row):
            track, waiting = track + signed(1, row), []
        depth += signed(3, row)
        children = []
        while waiting and waiting[-1]["depth"] > depth:
            children.insert(0, waiting.pop())
        if children:
            start = children[0]["start_ns"] - unit * signed(4, row)
            end += unit * signed(5, row)
        else:
            start = end + unit * signed(4, row)
            end = start + unit * signed(5, row)
        covered = sum(child["dur_ns"] for child in children)
        zone = {"track": track, "site": unsigned(2, row), "start_ns": start, "dur_ns": end - start}
        zone |= {"self_ns": end - start - covered - unit * signed(6, row), "depth": depth}
        waiting.append(zone)
        yield zone | {"finished": not unsigned(7, row), "text": text, "args": args}


def samples(data):
    for chunk in (chunk for chunk in chunks(data) if chunk.kind == 8):
        if not chunk.flags & 8:
            stacks, callees = [[]], {}
        sections = sections_of(chunk)
        _, _, interval, new_stacks, choice_count, place_count = struct.unpack("<6Q", sections[0])

        def numbers(number, count, sections=sections):
            planes = sections.get(number, b"")
            return [int.from_bytes(planes[index::count], "little") for index in range(count)]

        choices = iter(numbers(14, choice_count))
        places = zip(numbers(15, place_count), numbers(16, place_count), strict=True)
        last_used = len(stacks) - 1
        for dropped, added in zip(numbers(12, new_stacks), numbers(13, new_stacks), strict=True):
            stack = stacks[-1][: len(stacks[-1]) - dropped]
            for choice in itertools.islice(choices, added):
                called = callees.setdefault(stack[-1] if stack else None, [])
                if not choice:
                    called.append(next(places))
                stack.append(called[choice - 1])
            stacks.append(stack)
        track, time = 0, chunk.start
        for row in zip(
            *(numbers(number, chunk.rows) for number in (*range(1, 12), 17)), strict=True
        ):
            track += row[0] >> 1 ^ -(row[0] & 1)
            time += 10_000 * (row[1] >> 1 ^ -(row[1] & 1))
            last_used += not row[5]
            sites, lines = zip(*reversed(stacks[row[5] or last_used]), strict=True)
            yield {
                "track": track,
                "ts_ns": time,
                "stack": list(sites),
                "waiting": row[6] > 0,
                "lines": list(lines),
                "weight_ns": interval * (row[3] + 1 + row[4]),
                "count": row[3] + 1,
                "last_ns": time + 10_000 * row[2],
                "reason": [None, "gil", "lock", "io", "sleep", "cpu", "other"][row[6]],
                "lock": row[7] or None,
                "holder_track": row[8] - 1 if row[8] else None,
                "holder_site": row[9] - 1 if row[9] else None,
                "holder_line": row[10] if row[9] else None,
                "timed": bool(row[11]) if row[6] == 2 else None,
            }
