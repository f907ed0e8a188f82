"""The stream of one process's allocations. A block's row is stored when it is freed.

Until then it is in the checkpoints. Each chunk of rows brings its own stacks, so nothing is
remembered but the live blocks, and the start of the file may be cut off anywhere.
"""

from array import array
from collections.abc import Iterable, Sequence
from functools import partial

from tracereel._collector._pool import Pool
from tracereel._collector.allocations._blocks import Block, Blocks
from tracereel._collector.process_state import ProcessState
from tracereel._collector.streams import Stream
from tracereel._collector.threads import Threads
from tracereel._model.rows import Row
from tracereel._util.ids import Interner
from tracereel.formats._reel.allocations import (
    STACK_ID_LIMIT,
    LiveBlock,
    StoredBlock,
    allocations_payload,
    stacks_payload,
)

#: The number of a process's AllocationStream. It is the highest, so it is drained last.
ALLOCATIONS = 2**32 - 1

# Above 20,000 a second, short-lived blocks share rows.
_NS_PER_BRIEF_ROW = 50_000
_FEWEST_BRIEF_ROWS = 500
_CHUNK_ROWS = 8192


class AllocationStream(Stream):
    def __init__(self, process: ProcessState, threads: Threads) -> None:
        super().__init__(process, ALLOCATIONS, -1)
        self.blocks = Blocks()
        self._threads = threads
        self._round_ns = process.start_ns
        #: By owner: the tracks of this round and of the last, whose threads may have ended.
        self._tracks: dict[int, Row] = {}
        self._last_tracks: dict[int, Row] = {}
        #: What the next checkpoint must say.
        self._new: list[Block] = []
        self._freed_addresses: list[int] = []
        self._is_cleared = False

    def feed(self, pool: Pool, index: int, first: int, end: int) -> None:
        sites, line = self.process.sites, self.process.line
        while first < end:
            note, first = self.blocks.feed(pool, index, first, end, sites, line)
            self.stack.feed(pool, index, note, first, sites, line)
        self.stack.faults, self.blocks.faults = self.stack.faults + self.blocks.faults, 0

    def end_round(self) -> None:
        self._last_tracks, self._tracks = self._tracks, self._threads.tracks_by_owner()
        elapsed_ns, self._round_ns = self.blocks.time_ns - self._round_ns, self.blocks.time_ns
        most_brief = max(_FEWEST_BRIEF_ROWS, elapsed_ns // _NS_PER_BRIEF_ROW)
        self._new, freed = self.blocks.end_round(most_brief)
        self._freed_addresses = [block.address for block in freed if block.track]
        for block in self._new:
            block.track = self._track_of(block.owner)
        self._store(freed)
        if self.blocks.has_stopped:
            self.abandon(self.blocks.time_ns)

    def abandon(self, time_ns: int) -> None:
        """Store the live blocks as never freed."""
        blocks = list(self.blocks.live.values())
        for block in blocks:
            block.end_ns = max(time_ns, block.start_ns)
        self._store(blocks, are_freed=False)
        self._is_cleared |= bool(blocks or self._freed_addresses)
        self.blocks.live.clear()
        self._new, self._freed_addresses = [], []

    def live_tracks(self) -> list[Row]:
        tracks = [*self._tracks.values(), *(block.track for block in self.blocks.live.values())]
        return list({track["id"]: track for track in tracks if track}.values())

    def changes(self, in_full: bool) -> dict[str, object] | None:
        """For a checkpoint, as `LiveAllocations` reads it. None if nothing has changed."""
        new = list(self.blocks.live.values()) if in_full else self._new
        freed, is_cleared = self._freed_addresses, self._is_cleared
        self._new, self._freed_addresses, self._is_cleared = [], [], False
        if is_cleared:
            return {"ended": True}
        if not new and not freed:
            return None
        stacks = Interner[bytes]()
        live = [
            [b.address, b.track["id"], b.start_ns, b.size, b.weight, stacks[b.frames]]
            for b in new
            if b.track
        ]
        return {"freed": freed, "stacks": [array("i", s).tolist() for s in stacks], "live": live}

    def restore(self, saved: Iterable[tuple[LiveBlock, Row]]) -> None:
        """Take back the blocks of the checkpoints, each with its track."""
        for live, track in saved:
            block = self.blocks.live[live.address] = Block()
            block.address, block.size, block.weight = live.address, live.size, live.weight
            block.start_ns, block.frames, block.track = live.start_ns, live.frames, track
            if track.get("kind") == "thread":
                self._tracks[track.get("tid") or 0] = track

    def _track_of(self, owner: int) -> Row:
        track = self._tracks.get(owner) or self._last_tracks.get(owner)
        return track or self._threads.track_before_events(owner)

    def _store(self, blocks: Sequence[Block], are_freed: bool = True) -> None:
        tables = self.tables
        for start in range(0, len(blocks), _CHUNK_ROWS):
            if tables.stack_count > STACK_ID_LIMIT - _CHUNK_ROWS:
                tables.stack_count = 0  # Only `--last` runs so long, and has forgotten the first.
            stacks = Interner[bytes](first_id := tables.stack_count)
            rows: list[StoredBlock] = [
                (
                    (block.track or self._track_of(block.owner))["id"],
                    block.start_ns,
                    block.end_ns - block.start_ns,
                    block.address,
                    block.size,
                    self._track_of(block.freer)["id"] if are_freed else None,
                    stacks[block.frames] if block.frames else None,
                    block.weight,
                    block.merged_bytes,
                    round(block.merged_count),
                )
                for block in blocks[start : start + _CHUNK_ROWS]
            ]
            tables.stack_count += len(stacks)
            tables.last_chunks.append(partial(allocations_payload, rows))
            if stacks:
                tables.last_chunks.append(partial(stacks_payload, first_id, list(stacks), rows))
