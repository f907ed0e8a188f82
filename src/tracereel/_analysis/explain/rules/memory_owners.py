"""How much memory each function had alive, at some moments of its process's run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.own_code.roles import Role
from tracereel._columnar.lookup import IntegerMap
from tracereel._model.allocations import Blocks, blocks_of
from tracereel._model.columns import NumpyArray, appended, filter_rows, to_numpy
from tracereel._model.samples import stacks_of
from tracereel._model.selection import start_of_part
from tracereel._model.source import LATEST

#: A run is looked at in this many steps.
STEPS = 40
#: A server's run is measured by its requests, since it may idle before and after them.
_FEWEST_REQUESTS = 20
#: With less, the program does its work inside an import.
_LEAST_SHARE_OUTSIDE_IMPORTS = 0.02
_NO_STACK, _IN_IMPORT = -1, -2


@dataclass
class Holding:
    """What one function allocated in one process. A library's blocks count for its own caller."""

    pid: int
    #: Of the function, or -1 for the blocks that have no stack.
    key: int
    #: The start of the run and the end of each step, and the bytes alive then.
    moments: NumpyArray
    live_bytes: NumpyArray = field(default_factory=lambda: np.zeros(STEPS + 1))
    leaked_bytes: float = 0
    #: The bytes alive at each moment, added up.
    bytes_by_line: Counter[int] = field(default_factory=Counter)
    #: One that it allocated on.
    track: int = 0


class _Owned(NamedTuple):
    """One process's blocks in a batch, without those of imports."""

    pid: int
    blocks: Blocks
    tracks: NumpyArray
    #: Each as `key << 32 | line`, or _NO_STACK.
    owners: NumpyArray


def holdings(evidence: Evidence) -> list[Holding]:
    owners = _owners_of_stacks(evidence)
    spans: dict[int, tuple[int, int]] = {}
    for pid, blocks, _, _ in _owned_blocks(evidence, owners):
        first_ns, last_ns = spans.get(pid, (LATEST, 0))
        ends = np.where(blocks.end_ns < LATEST, blocks.end_ns, blocks.start_ns)
        spans[pid] = min(first_ns, int(blocks.start_ns.min())), max(last_ns, int(ends.max()))
    moments = {pid: moments_of(evidence, pid, *span) for pid, span in spans.items()}
    found: dict[tuple[int, int], Holding] = {}
    for owned in _owned_blocks(evidence, owners):
        _add(found, owned, moments[owned.pid])
    return list(found.values())


def moments_of(evidence: Evidence, pid: int, first_ns: int, last_ns: int) -> NumpyArray:
    """The moments that divide a process's work into steps. Imports are no part of its work."""
    kept_since_ns = evidence.source.checked_metadata.kept_since_ns or first_ns
    first_ns = max(first_ns, kept_since_ns, start_of_part(evidence.source))
    last_ns = max(first_ns, min(last_ns, evidence.end_ns) - 1)
    requests = evidence.context.requests
    ends = np.sort(requests.end_ns[evidence.context.pids[requests["track"]] == pid])
    ends = ends[(first_ns <= ends) & (ends <= last_ns)]
    if len(ends) >= _FEWEST_REQUESTS:
        return np.asarray(ends[np.arange(STEPS + 1) * (len(ends) - 1) // STEPS])
    starts, ends = _between_imports(evidence, pid, first_ns, last_ns)
    if (ends - starts).sum() < _LEAST_SHARE_OUTSIDE_IMPORTS * (last_ns - first_ns):
        starts, ends = np.array([first_ns]), np.array([last_ns])
    passed_ns = np.cumsum(ends - starts)
    wanted_ns = np.array([int(passed_ns[-1]) * step // STEPS for step in range(STEPS + 1)])
    stretches = np.searchsorted(passed_ns, wanted_ns)
    return np.asarray(ends[stretches] - (passed_ns[stretches] - wanted_ns))


def _between_imports(
    evidence: Evidence, pid: int, first_ns: int, last_ns: int
) -> tuple[NumpyArray, NumpyArray]:
    """The starts and ends of the stretches of a time range in which a process imported nothing."""
    imports = evidence.context.imports
    is_own = evidence.context.pids[imports["track"]] == pid
    starts = np.maximum.accumulate(appended(first_ns, imports.end_ns[is_own])).clip(max=last_ns)
    return starts, appended(imports["start_ns"][is_own], last_ns).clip(starts, last_ns)


def _add(found: dict[tuple[int, int], Holding], owned: _Owned, moments: NumpyArray) -> None:
    blocks = owned.blocks
    # A block is alive at the moments from `first` up to `stop`.
    first = np.searchsorted(moments, blocks.start_ns, "right")
    stop = np.searchsorted(moments, blocks.end_ns)
    rows = np.flatnonzero((first < stop) | ~blocks.is_freed)
    owners, examples, groups = np.unique(owned.owners[rows], return_index=True, return_inverse=True)
    changes, weights = np.zeros((len(owners), STEPS + 2)), blocks.live_bytes[rows]
    np.add.at(changes, (groups, first[rows]), weights)
    np.add.at(changes, (groups, np.maximum(first, stop)[rows]), -weights)
    live_bytes = changes.cumsum(1)[:, :-1]
    leaked = np.bincount(groups, weights * ~blocks.is_freed[rows], len(owners))
    for number, owner in enumerate(owners.tolist()):
        key = owner >> 32
        if not (holding := found.get((owned.pid, key))):
            track = int(owned.tracks[rows[examples[number]]])
            holding = found[owned.pid, key] = Holding(owned.pid, key, moments, track=track)
        holding.live_bytes += live_bytes[number]
        holding.leaked_bytes += leaked[number]
        holding.bytes_by_line[owner & 0xFFFFFFFF] += round(live_bytes[number].sum())


def _owned_blocks(evidence: Evidence, owner_of_stack: IntegerMap) -> Iterator[_Owned]:
    pids = evidence.context.pids
    for batch in evidence.source.batches("allocations"):
        tracks = to_numpy(batch["track"], -1)
        batch = filter_rows(batch, (tracks >= 0) & (tracks < len(pids)))
        tracks, blocks = to_numpy(batch["track"], -1), blocks_of(batch)
        owners = owner_of_stack(to_numpy(batch["stack_id"], -1))
        for pid in np.unique(pids[tracks[owners != _IN_IMPORT]]).tolist():
            rows = np.flatnonzero((pids[tracks] == pid) & (owners != _IN_IMPORT))
            yield _Owned(pid, Blocks(*(c[rows] for c in blocks)), tracks[rows], owners[rows])


def _owners_of_stacks(evidence: Evidence) -> IntegerMap:
    """A stack's innermost own frame, or else its innermost."""
    roles = evidence.roles.table[:, 0]
    is_import = evidence.roles.table[:, 1] == evidence.roles.unnamed_import_site
    is_import |= np.isin(roles, (Role.IMPORT, Role.HIDDEN))
    ids, owners = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for batch in evidence.source.batches("stacks"):
        stacks = stacks_of(batch).among(len(roles))
        frames = stacks.innermost((roles[stacks.sites] == Role.OWN) | is_import[stacks.sites])
        frames = np.where((frames < 0) & (stacks.depths > 0), stacks.offsets[:-1], frames)
        keys = evidence.functions.key_of_site[stacks.sites].astype(np.int64)
        packed = np.where(is_import[stacks.sites], _IN_IMPORT, keys << 32 | stacks.lines.clip(0))
        ids.append(to_numpy(batch["id"], -1))
        owners.append(appended(packed, _NO_STACK)[frames])
    return IntegerMap(np.concatenate(ids), np.concatenate(owners), _NO_STACK)
