"""Samples as the events `Profile` and `ProfileChunk`, in which V8 writes a thread's profile."""

from collections.abc import Iterator

import numpy as np

from tracereel._model.rows import Row
from tracereel.formats._shared.trace_events.output_tracks import OutputTrack
from tracereel.formats._shared.trace_events.profiles import Frame, ProfileChunk

#: The key of a chunk's args that holds its note.
NOTE = "tracereel"
_ROOT = 1


class ProfileEvents:
    """One thread's profile. Its chunks define a tree of frames, and its times are deltas in µs."""

    def __init__(self, track: OutputTrack, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        self._head: Row = {"ph": "P", "cat": "disabled-by-default-v8.cpu_profiler"}
        self._head |= {"id": hex(track.number + 1), "pid": track.pid, "tid": track.tid}
        #: A node is a function under its parent, whichever line it is at.
        self._nodes: dict[tuple[int, str, str, int], int] = {}
        #: By a stack's number: its innermost node, and its line.
        self._leaves: dict[int, tuple[int, int]] = {}
        self._new_nodes: list[Row] = [{"id": _ROOT, "callFrame": _call_frame(Frame("(root)"))}]
        self._last_us: int | None = None

    def of(self, chunk: ProfileChunk) -> Iterator[Row]:
        times_us = np.maximum(0, chunk.ts_ns - self._origin_ns) // 1000
        if self._last_us is None:
            self._last_us = int(times_us[0])
            yield self._event("Profile", self._last_us, {"data": {"startTime": self._last_us}})
        for number, stack in chunk.stacks.items():
            if number not in self._leaves:
                self._leaves[number] = self._leaf(stack), _last_line(stack)
        leaves, lines = np.array([self._leaves[number] for number in chunk.stacks]).T
        profile = {"nodes": self._new_nodes, "samples": leaves[chunk.stack_indices].tolist()}
        data = {
            "cpuProfile": profile,
            "timeDeltas": np.diff(times_us, prepend=self._last_us).tolist(),
            "lines": lines[chunk.stack_indices].tolist(),
        }
        self._new_nodes, self._last_us = [], int(times_us[-1])
        yield self._event("ProfileChunk", self._last_us, {"data": data, NOTE: chunk.note})

    def _event(self, name: str, ts_us: int, args: Row) -> Row:
        return self._head | {"name": name, "ts": ts_us, "args": args}

    def _leaf(self, stack: tuple[Frame, ...]) -> int:
        node = _ROOT
        for frame in stack:
            key = node, frame.name, frame.file, frame.first_line
            if key not in self._nodes:
                id_ = self._nodes[key] = _ROOT + 1 + len(self._nodes)
                self._new_nodes.append({"id": id_, "parent": node, "callFrame": _call_frame(frame)})
            node = self._nodes[key]
        return node


def _call_frame(frame: Frame) -> Row:
    """V8 counts these lines from 0, and gives -1 for none."""
    place = {"url": frame.file, "lineNumber": frame.first_line - 1, "columnNumber": -1}
    return {"functionName": frame.name, "scriptId": 0} | place


def _last_line(stack: tuple[Frame, ...]) -> int:
    return next((frame.line for frame in reversed(stack) if frame.line), 0)
