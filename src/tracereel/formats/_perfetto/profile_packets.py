"""Samples as streaming profiles, which Perfetto shows as a thread's stack samples."""

import json
from collections.abc import Iterator

import numpy as np

from tracereel._columnar.binaries import offsets_and_data
from tracereel._model.columns import NumpyArray
from tracereel._util.ids import Interner
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.fields import Clock, Owner, Packet, Profile
from tracereel.formats._shared.protobuf.encoding import field, integer_fields
from tracereel.formats._shared.trace_events.output_tracks import OutputTrack
from tracereel.formats._shared.trace_events.profiles import Frame, ProfileChunk


def equal_clocks() -> bytes:
    """A profile is on the monotonic clock, and all else on that of the boot. They are the same."""
    ids = fields.BOOTTIME, fields.MONOTONIC
    clocks = (field(1, field(Clock.ID, id_) + field(Clock.TIMESTAMP, 0)) for id_ in ids)
    return field(Packet.CLOCK_SNAPSHOT, b"".join(clocks))


class ProfilePackets:
    """One thread's profile. It is a sequence of packets, with its own interned stacks."""

    def __init__(self, track: OutputTrack, origin_ns: int) -> None:
        self._track, self._origin_ns = track, origin_ns
        self._last_us: int | None = None
        self._new_entries: list[bytes] = []
        self._names = Interner[str](1, self._add_name)
        self._files = Interner[str](1, self._add_file)
        self._frames = Interner[Frame](1, self._add_frame)
        self._known_stacks: set[int] = set()

    def of(self, chunk: ProfileChunk) -> Iterator[bytes]:
        track, times_us = self._track, np.maximum(0, chunk.ts_ns - self._origin_ns) // 1000
        if self._last_us is None:
            self._last_us = int(times_us[0])
            thread = field(Owner.PID, track.pid) + field(Owner.TID, track.tid)
            thread += field(Owner.THREAD_NAME, track.name)
            thread += field(Owner.REFERENCE_US, self._last_us)
            yield self._packet(fields.CLEARS_STATE, field(Packet.THREAD, thread))
        for number in sorted(chunk.stacks.keys() - self._known_stacks):
            self._add_stack(chunk.stacks[number], number + 1)
        self._known_stacks.update(chunk.stacks)
        iids = np.array(list(chunk.stacks)) + 1
        profile = _repeated(Profile.STACK_IID, iids[chunk.stack_indices])
        profile += _repeated(Profile.DELTA_US, np.diff(times_us, prepend=self._last_us))
        interned = field(Packet.INTERNED, b"".join(self._new_entries))
        self._new_entries, self._last_us = [], int(times_us[-1])
        yield self._packet(fields.NEEDS_STATE, interned + field(Packet.PROFILE, profile))
        note = json.dumps(chunk.note, separators=(",", ":"))
        yield self._packet(0, field(Packet.SAMPLES_NOTE, note))

    def _packet(self, flags: int, content: bytes) -> bytes:
        sequence = field(Packet.SEQUENCE, 2 + self._track.number)  # The events have the first.
        return field(1, sequence + field(Packet.FLAGS, flags) + content)

    def _add_entry(self, table: int, iid: int, *content: bytes) -> None:
        self._new_entries.append(field(table, field(1, iid) + b"".join(content)))

    def _add_name(self, name: str, iid: int) -> None:
        self._add_entry(Profile.FUNCTION_NAMES, iid, field(2, name))

    def _add_file(self, file: str, iid: int) -> None:
        """A file poses as a mapping, before whose path Perfetto puts a slash."""
        self._add_entry(Profile.MAPPING_PATHS, iid, field(2, file.removeprefix("/")))
        self._add_entry(Profile.MAPPINGS, iid, field(Profile.MAPPING_PATH_IID, iid))

    def _add_frame(self, frame: Frame, iid: int) -> None:
        name = field(Profile.FRAME_NAME_IID, self._names[frame.name])
        mapping = field(Profile.FRAME_MAPPING_IID, self._files[frame.file])
        self._add_entry(Profile.FRAMES, iid, name, mapping, field(Profile.FRAME_OFFSET, frame.line))

    def _add_stack(self, stack: tuple[Frame, ...], iid: int) -> None:
        self._add_entry(Profile.STACKS, iid, *(field(2, self._frames[frame]) for frame in stack))


def _repeated(number: int, values: NumpyArray) -> bytes:
    offsets, data = offsets_and_data(integer_fields(number, values))
    return bytes(data[offsets[0] : offsets[-1]])
