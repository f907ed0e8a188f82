"""The first pass: it finds each file's sound packets, and what is lost or damaged."""

import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracereel._model.columns import NumpyArray, appended
from tracereel._model.rows import Row
from tracereel._model.source import EARLIEST, LATEST
from tracereel._util import progress
from tracereel._util.files import file_errors
from tracereel._util.parallel import core_count, parallel_map
from tracereel._util.text import path_as_text
from tracereel.formats.ctf._decoder import PACKET_FIELDS, Decoder, Fault, MappedFile
from tracereel.formats.ctf._folders import STREAM_MAGICS, Trace
from tracereel.formats.ctf._plan import Plan
from tracereel.formats.ctf._types import Role, StreamClass, numbers_in

_PACKET = np.dtype([(name, np.int64) for name in PACKET_FIELDS])
_CAUSES = {
    Fault.OVERRUN: "a field or its length runs past the packet's end",
    Fault.NO_OPTION: "a variant's tag selects no option",
    Fault.TOO_LONG: "a field is impossibly long",
    Fault.NO_CLASS: "an event's id is not in the metadata",
    Fault.EMPTY_EVENT: "an event has no size",
    Fault.BAD_TIME: "a time does not fit 64-bit nanoseconds",
    Fault.BAD_MAGIC: "it lacks the magic number",
    Fault.BAD_UUID: "it is of another trace",
    Fault.NO_STREAM_CLASS: "its stream class is not in the metadata",
    Fault.BAD_SIZE: "its sizes make no sense",
    Fault.CUT_HEADER: "the file is cut short",
    Fault.CUT: "the file is cut short, or its size is wrong",
}
_LEAST_PART_BYTES = 8 << 20
_MOST_FAULTS_PER_FILE = 1000


class StreamFile(NamedTuple):
    name: str  # from the folder that was opened
    trace: int
    mapped: MappedFile
    #: The packets whose headers are sound, with PACKET_FIELDS. A damaged one has no events.
    packets: NumpyArray
    #: How many events there are of each kind that occurs.
    counts: dict[int, int]
    damage: list[Row]


def survey(root: str, traces: Sequence[Trace], plan: Plan) -> list[StreamFile]:
    paths = [(number, path) for number, trace in enumerate(traces) for path in trace.files]

    def survey_one(item: tuple[int, str]) -> StreamFile:
        trace, path = item
        with file_errors(path, "read"), open(path, "rb") as file:
            mapped = MappedFile(file)
        name = path_as_text(os.path.relpath(path, root))
        sound = _survey_in_parts(name, trace, mapped, plan)
        return sound or _survey_file(name, trace, mapped, plan)

    files = []
    with progress.task("Verifying", len(paths)) as advance:
        for file in parallel_map(survey_one, paths):
            files.append(file)
            advance(1)
    offsets = dict(_first_new_packets(traces, files))
    for number, file in enumerate(files):
        if offset := offsets.get(file.name):
            files[number] = _survey_file(file.name, file.trace, file.mapped, plan, offset)
    return files


def _first_new_packets(
    traces: Sequence[Trace], files: Sequence[StreamFile]
) -> Iterator[tuple[str, int]]:
    """Where to begin each file that repeats another's packets, as overlapping snapshots do."""
    for stream_files in _streams(traces, files):
        if len(stream_files) == 1:
            continue
        seen: set[tuple[int, ...]] = set()
        for file in stream_files:
            keys = file.packets[["sequence", "begin_ns", "content", "events"]].tolist()
            repeated = list(itertools.takewhile(seen.__contains__, keys))
            seen.update(key for key in keys if key[0] >= 0)  # It is -1 if packets have no numbers.
            if repeated:
                last = file.packets[len(repeated) - 1]
                yield file.name, int(last["offset"] + last["size"])


def _survey_file(
    name: str, trace: int, mapped: MappedFile, plan: Plan, offset: int = 0
) -> StreamFile:
    decoder, counts = Decoder(plan), np.zeros(len(plan.event_classes), np.int64)
    sound = [np.zeros(0, _PACKET)]
    damage: list[Row] = []
    clock = 0
    while offset < mapped.size and len(damage) < _MOST_FAULTS_PER_FILE:
        packets = _packets(decoder, mapped, trace, (offset, mapped.size), clock, counts)
        last = packets[-1]
        is_lost = last["fault"] >= Fault.BAD_MAGIC
        packets = packets[:-1] if is_lost else packets
        sound.append(packets)
        damage += [_damaged_events(name, packet) for packet in packets[packets["fault"] > 0]]
        end = int(last["offset"] + (0 if is_lost else last["size"]))
        if end == mapped.size:
            break
        # The packet before may be the one at fault, with a size that covers others.
        before = packets[-1] if len(packets) else None
        start = end + 1 if before is None else int(before["offset"] + (before["content"] + 7) // 8)
        if (offset := _next_magic(mapped, start)) == end:
            offset = _next_magic(mapped, end + 1)
        clock = int(last["clock"])
        if before is not None and offset < min(end, mapped.size):
            reason = f"{name}: its packet at byte {before['offset']:,} has a wrong size"
            damage.append({"count": 0, "reason": reason})
        elif is_lost:
            damage.append(_lost_bytes(name, mapped, last, offset))
        else:
            damage.append({"count": 0, "reason": f"{name} is cut short, in a packet's padding"})
    return StreamFile(name, trace, mapped, np.concatenate(sound), _present(counts), damage)


def _survey_in_parts(name: str, trace: int, mapped: MappedFile, plan: Plan) -> StreamFile | None:
    """Survey a large file on several threads. None unless that gives just what one pass would."""
    if (count := min(core_count(), 4, mapped.size // _LEAST_PART_BYTES)) < 2:
        return None
    # Each is a guess, since an event may hold the bytes that a packet begins with.
    starts = [0, *(_next_magic(mapped, mapped.size * n // count) for n in range(1, count))]
    ranges = list(itertools.pairwise([*starts, mapped.size]))
    if any(start >= stop for start, stop in ranges):
        return None
    counts = np.zeros((count, len(plan.event_classes) + 16), np.int64)  # No cache line is shared.

    def survey_part(number: int) -> NumpyArray:
        return _packets(Decoder(plan), mapped, trace, ranges[number], 0, counts[number])

    parts = list(parallel_map(survey_part, range(count)))
    for part, (_, stop) in zip(parts, ranges, strict=True):
        if len(part) < 2 or part["fault"].any() or part[-1]["offset"] + part[-1]["size"] != stop:
            return None
    for before, part in itertools.pairwise(parts):
        # A part began with its clock at 0, which must have made no difference. So go over the seam.
        seam, clock = (before[-1]["offset"], part[1]["offset"] + 1), int(before[-1]["clock"])
        again = _packets(Decoder(plan), mapped, trace, seam, clock, np.zeros_like(counts[0]))[1:]
        if len(again) != 2:
            return None
        part["clock"][0] = again["clock"][0]
        if again.tobytes() != part[:2].tobytes():
            return None
    return StreamFile(name, trace, mapped, np.concatenate(parts), _present(counts.sum(0)), [])


def _packets(
    decoder: Decoder,
    mapped: MappedFile,
    trace: int,
    offsets: tuple[int, int],
    clock: int,
    counts: NumpyArray,
) -> NumpyArray:
    found = decoder.survey(mapped, trace, *offsets, clock % 2**64, counts)
    return np.frombuffer(bytearray(found), _PACKET)


def _present(counts: NumpyArray) -> dict[int, int]:
    (kinds,) = np.nonzero(counts)
    return dict(zip(kinds.tolist(), counts[kinds].tolist(), strict=True))


def _next_magic(mapped: MappedFile, offset: int) -> int:
    step = 1 << 18
    for start in range(offset, mapped.size, step):
        data = mapped.read(start, step + 3)
        if found := [index for magic in STREAM_MAGICS if (index := data.find(magic)) >= 0]:
            return start + min(found)
    return mapped.size


def _time(ns: int) -> int | None:
    return int(ns) if EARLIEST < ns < LATEST else None


def _damaged_events(name: str, packet: np.void) -> Row:
    lost = "the rest of the file" if packet["events"] else "its packet"
    return {
        "start_ns": _time(packet["begin_ns"]),
        "end_ns": _time(packet["end_ns"]),
        "reason": f"{name} is cut or damaged at byte {packet['fault_offset']:,}"
        f" ({_CAUSES[Fault(packet['fault'])]}), and {lost} is left out",
    }


def _lost_bytes(name: str, mapped: MappedFile, packet: np.void, end: int) -> Row:
    start, cause = int(packet["offset"]), _CAUSES[Fault(packet["fault"])]
    if not start and mapped.read(0, 2) == b"\x1f\x8b":
        return {"reason": f"{name} is compressed with gzip, and is left out; unpack it first"}
    return {
        "start_ns": _time(packet["begin_ns"]) if packet["fault"] == Fault.CUT else None,
        "reason": f"{name} has no whole packet at byte {start:,} ({cause}),"
        f" and {end - start:,} bytes are left out",
    }


def _stream_classes(traces: Sequence[Trace]) -> list[StreamClass]:
    return [stream for trace in traces for stream in trace.declared.streams.values()]


def _streams(traces: Sequence[Trace], files: Sequence[StreamFile]) -> Iterator[list[StreamFile]]:
    """Each stream's files, in order."""
    classes = _stream_classes(traces)
    streams: dict[Hashable, list[StreamFile]] = defaultdict(list)
    for file in files:
        if len(file.packets):
            declared, first = traces[file.trace].declared, file.packets[0]
            stream_class = classes[first["stream_class"]]
            class_id = next(n for n, stream in declared.streams.items() if stream is stream_class)
            instance = file.name if first["stream"] == -1 else int(first["stream"])
            streams[declared.uuid or file.trace, class_id, instance].append(file)
    for stream_files in streams.values():
        yield sorted(stream_files, key=lambda f: tuple(f.packets[0][["begin_ns", "sequence"]]))


def tracer_losses(traces: Sequence[Trace], files: Sequence[StreamFile]) -> Iterator[Row]:
    """Events that the tracer discarded, and packets that it lost."""
    classes = _stream_classes(traces)
    for stream_files in _streams(traces, files):
        packets = np.concatenate([file.packets for file in stream_files])
        sizes = [len(file.packets) for file in stream_files]
        owners = np.repeat(np.arange(len(stream_files)), sizes)
        stream = classes[packets[0]["stream_class"]]
        gaps = _increases(packets["sequence"], _bits(stream, Role.SEQUENCE), packets["sequence"][0])
        # A trace that begins in mid-stream did not lose what was discarded before it.
        before = packets["discarded"][0] if packets["sequence"][0] > 0 else 0
        discarded = _increases(packets["discarded"], _bits(stream, Role.DISCARDED), before)
        for index in np.nonzero((gaps > 1) | (discarded > 0))[0].tolist():
            packet, file = packets[index], stream_files[owners[index]]
            since = _time(packets[index - 1]["end_ns"] if index else packet["begin_ns"])
            if gaps[index] > 1 and not file.damage:
                reason = f"{gaps[index] - 1:,} packets of {file.name} were lost"
                yield {"start_ns": since, "end_ns": _time(packet["begin_ns"]), "reason": reason}
            if discarded[index] > 0:
                reason = f"the tracer discarded events of {file.name}"
                times = {"start_ns": since, "end_ns": _time(packet["end_ns"])}
                yield times | {"count": int(discarded[index]), "reason": reason}


def _bits(stream: StreamClass, role: Role) -> int:
    """The width of a packet's counter, or 64 if it has several and so no known point to wrap."""
    numbers = numbers_in(stream.packet_context)
    widths = {n.bits or 64 for n in numbers if role in (n.role, *n.other_roles)}
    return widths.pop() if len(widths) == 1 else 64


def _increases(counter: NumpyArray, bits: int, before: int) -> NumpyArray:
    """A counter's steps. A narrow one wraps, a wide one that falls was reset, and -1 is none."""
    steps = np.where(counter == -1, 0, counter - appended(before, counter[:-1]))
    return np.asarray(steps % (1 << bits) if bits < 63 else steps)
