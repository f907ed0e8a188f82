"""Adding a trace's zones to a CaptureBuilder, as the trees of threads and of GPU contexts."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.lanes import Lane, Lanes
from tracereel._model.columns import to_arrow, to_numpy
from tracereel.formats.tracy._capture_builder import MOST_THREADS, OTHER_SITES, CaptureBuilder
from tracereel.formats.tracy._layout import (
    ROWS,
    Extent,
    as_open,
    extent_of,
    make_rows,
    swap_red_and_blue,
)
from tracereel.formats.tracy._loops import encode_edges
from tracereel.formats.tracy._strings import Numbers
from tracereel.formats.tracy._versions import PORTABLE

# Tracy's loader recurses, and has been seen to load this many levels.
_DEEPEST = 10_000
_CUSTOM_API = 7


class Args(NamedTuple):
    """A column of `args`, split into what Tracy has a field for and the rest."""

    colors: Numbers  # -1 for none
    stacks: Numbers
    from_tracy: Numbers
    rest: Any


def split_args(draft: CaptureBuilder, column: Any) -> Args:
    encoded = column.dictionary_encode()
    colors, stacks, from_tracy, rest = zip(
        *map(_split, [*encoded.dictionary.to_pylist(), "{}"]), strict=True
    )
    rows = to_numpy(encoded.indices, len(colors) - 1)
    colors, stacks, from_tracy = (np.array(c, np.int64)[rows] for c in (colors, stacks, from_tracy))
    others = pa.array(rest, pa.string()).take(to_arrow(rows))
    return Args(colors, draft.stack_numbers(stacks), from_tracy, others)


def _split(text: str) -> tuple[int, int, bool, str | None]:
    try:
        args = json.loads(text)
    except (ValueError, RecursionError):
        args = None
    if not isinstance(args, dict):
        return -1, 0, False, text
    color, stack = -1, 0
    if re.fullmatch("#[0-9a-fA-F]{6}", str(args.get("color"))):
        color = swap_red_and_blue(int(args.pop("color")[1:], 16))
    if type(args.get("stack_id")) is int and 0 < args["stack_id"] < 2**31:
        stack = args.pop("stack_id")
    from_tracy = args.get("source") == "tracy" and bool(args.pop("source"))
    rest = json.dumps(args, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return color, stack, from_tracy, rest if args else None


def add_zones(draft: CaptureBuilder) -> None:
    zones = _Zones(draft)
    lanes = draft.resources.enter_context(closing(Lanes(zones.batches(), _DEEPEST)))
    zones.finish()
    if lanes.overlapping:
        draft.omissions.changed(
            f"{lanes.overlapping:,} of the zones overlap others without nesting, and were moved to"
            " further tracks, with what is inside them"
        )
    if lanes.too_deep:
        draft.omissions.changed(f"zones below {_DEEPEST:,} levels go on in further tracks")
    capture = draft.capture
    capture.update(zones=0, gpu_zones=0, parents=0, gpu_parents=0, gpu_contexts=[])
    # If there are too many, those with the most zones are kept.
    ranked = sorted(lanes.lanes, key=lambda lane: -lane.zones * (len(lanes.lanes) >= MOST_THREADS))
    for lane in ranked:
        is_gpu = zones.is_gpu[lane.track]
        tree = Extent(0, functools.partial(_tree, lanes, lane, is_gpu, draft.last_time))
        if is_gpu:
            _add_gpu_context(draft, lane, tree, zones.locations[True])
        elif draft.has_room_for(lane.track, lane.number):
            thread = draft.thread(lane.track, lane.number)
            thread.update(zones=lane.zones, roots=lane.roots, tree=tree)
        else:
            draft.omissions.left_out("zones of threads beyond the 65,535 that fit", lane.zones)
            continue
        capture["gpu_zones" if is_gpu else "zones"] += lane.zones
        capture["gpu_parents" if is_gpu else "parents"] += lane.parents


def _add_gpu_context(draft: CaptureBuilder, lane: Lane, tree: Extent, locations: set[int]) -> None:
    name = draft.tracks[lane.track]["name"] or f"track {lane.track}"
    name = f"{name} ({lane.number + 1})" if lane.number else name
    timeline = {"roots": lane.roots, "zones": lane.zones, "tree": tree, "locations": locations}
    draft.capture["gpu_contexts"].append(
        {"calibrated": 1, "zones": lane.zones, "period": 1.0, "api": _CUSTOM_API}
        | {"name": draft.short_string(name)}
        | {"timelines": [timeline | {"version": PORTABLE}]}
    )


def _tree(lanes: Lanes, lane: Lane, is_gpu: bool, last_time: int) -> Iterator[bytes]:
    time = 0
    for edges in lanes.edges(lane):
        begins, finished, times, *others = (
            to_numpy(edges.column(name))
            for name in ("begins", "finished", "ts_ns", "location", "extra", "children")
        )
        if not finished.all():
            times = np.where(begins | finished, times, as_open(times, last_time))
        locations, extras, children = others
        yield encode_edges(
            len(edges), begins, np.diff(times, prepend=time), locations, extras, children, is_gpu
        )
        time = times[-1]


class _Zones:
    """Gives each zone its location, and an extra if it needs one."""

    def __init__(self, draft: CaptureBuilder) -> None:
        self._draft = draft
        self.is_gpu = np.array([track["kind"] == "gpu" for track in draft.tracks], np.bool_)
        #: Those in use, by whether GPU zones use them.
        self.locations: dict[bool, set[int]] = {False: set(), True: set()}
        self._location_of = np.zeros(len(draft.sites), np.int16)
        self._has_own = np.ones(len(draft.sites), np.bool_)
        self._site_names = pa.array([site["name"] for site in draft.sites], pa.string())
        self._extras = draft.row_list("extras")
        self._extras.add(stack=[0])
        self._with_args = 0

    def batches(self) -> Iterator[pa.RecordBatch]:
        draft = self._draft
        if len(draft.sites) > draft.free_locations:
            self._place_busiest_sites()
        for batch in draft.source.batches("zones"):
            sites, is_gpu = (
                to_numpy(batch.column("site")),
                self.is_gpu[to_numpy(batch.column("track"))],
            )
            for on_gpu in (False, True):
                used = np.flatnonzero(np.bincount(sites[is_gpu == on_gpu]))
                self._place(used[self._location_of[used] == 0])
                self.locations[on_gpu].update(self._location_of[used].tolist())
            columns = {
                name: batch.column(name) for name in ("track", "dur_ns", "depth", "finished")
            }
            columns["start_ns"] = to_arrow(draft.times(batch, "start_ns"))
            columns["location"] = to_arrow(self._location_of[sites])
            columns["extra"] = to_arrow(self._add_extras(batch, sites, is_gpu))
            yield pa.record_batch(columns)

    def finish(self) -> None:
        capture, omissions = self._draft.capture, self._draft.omissions
        capture["extras"] = self._extras.extent()
        for on_gpu, name in ((False, "zone_counts"), (True, "gpu_zone_counts")):
            capture[name] = extent_of(
                make_rows(ROWS[name], location=sorted(self.locations[on_gpu]))
            )
        if self._with_args:
            omissions.changed(f"the args of {self._with_args:,} zones were added to their texts")
        if sharing := np.sum(~self._has_own):
            omissions.changed(
                f"{sharing:,} sites found no room among Tracy's source locations; their zones keep"
                f" their names, under the location {OTHER_SITES}"
            )

    def _place_busiest_sites(self) -> None:
        counts = np.zeros(len(self._draft.sites), np.int64)
        for batch in self._draft.source.batches("zones"):
            counts += np.bincount(to_numpy(batch.column("site")), minlength=len(counts))
        self._place(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)])

    def _place(self, sites: Numbers) -> None:
        for site in sites.tolist():
            location = self._draft.location(self._draft.sites[site])
            self._has_own[site] = location is not None
            self._location_of[site] = location or self._draft.shared_location()

    def _add_extras(self, batch: pa.RecordBatch, sites: Numbers, is_gpu: Numbers) -> Numbers:
        """Each zone's extra; for a GPU zone, which can have none, its call stack."""
        draft, numbers = self._draft, np.zeros(len(batch), np.int32)
        names, texts, args = (batch.column(name) for name in ("name", "text", "args"))
        if not (has_own := self._has_own[sites]).all():
            names = pc.coalesce(names, self._site_names.take(to_arrow(sites, ~has_own)))
        if all(column.null_count == len(batch) for column in (names, texts, args)):
            return numbers
        colors, stacks, _, rest = split_args(draft, args)
        self._with_args += int(np.sum(to_numpy(rest.is_valid()) & ~is_gpu))
        texts = pc.coalesce(pc.binary_join_element_wise(texts, rest, "\n"), texts, rest)
        has_details = to_numpy(names.is_valid()) | to_numpy(texts.is_valid()) | (colors > 0)
        draft.omissions.left_out("names, texts and args of GPU zones", np.sum(has_details & is_gpu))
        rows = np.flatnonzero((has_details | (stacks > 0)) & ~is_gpu)
        numbers[rows] = self._extras.rows + np.arange(len(rows))
        numbers[is_gpu] = stacks[is_gpu]
        name, text = (draft.short_numbers(draft.strings(c.take(rows))) for c in (names, texts))
        self._extras.add(
            stack=stacks[rows], text=text, name=name, color=np.maximum(0, colors[rows])
        )
        return numbers
