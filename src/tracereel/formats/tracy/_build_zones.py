"""Adding a trace's zones to a CaptureBuilder, as the trees of threads and of GPU contexts."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.lanes import Lane, Lanes
from tracereel._model.checks import Malformed, parse_object
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.values import array_of, scalar_of
from tracereel.formats.tracy._capture_builder import MOST_THREADS, OTHER_SITES, CaptureBuilder
from tracereel.formats.tracy._layout import LazyList, encode_open_end, make_list, swap_red_and_blue
from tracereel.formats.tracy._loops import encode_edges
from tracereel.formats.tracy._versions import PORTABLE

# Tracy's loader recurses, and has been seen to load this many levels.
_DEEPEST = 10_000
_CUSTOM_API = 7


def split_args(
    builder: CaptureBuilder, column: pa.Array
) -> tuple[NumpyArray, NumpyArray, NumpyArray, pa.Array]:
    """From a column of `args`: colours (-1 for none), stacks, which Tracy sent, and the rest."""
    encoded = column.dictionary_encode()
    *numbers, rest = zip(*map(_split, [*encoded.dictionary.to_pylist(), "{}"]), strict=True)
    rows = to_numpy(encoded.indices, len(rest) - 1)
    colors, stacks, from_tracy = (np.array(values, np.int64)[rows] for values in numbers)
    others = array_of(rest, pa.string()).take(to_arrow(rows))
    return colors, builder.stack_numbers(stacks), from_tracy, others


def _split(text: str) -> tuple[int, int, bool, str | None]:
    try:
        args = parse_object(text)
    except Malformed:
        return -1, 0, False, text
    color, stack = -1, 0
    if re.fullmatch("#[0-9a-fA-F]{6}", str(args.get("color"))):
        color = swap_red_and_blue(int(args.pop("color")[1:], 16))
    if type(args.get("stack_id")) is int and 0 < args["stack_id"] < 2**31:
        stack = args.pop("stack_id")
    if from_tracy := args.get("source") == "tracy":
        del args["source"]
    rest = json.dumps(args, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return color, stack, from_tracy, rest if args else None


def add_zones(builder: CaptureBuilder) -> None:
    zones = _ZoneEncoder(builder)
    lanes = builder.resources.enter_context(closing(Lanes(zones.batches(), _DEEPEST)))
    zones.finish()
    builder.omissions.moved_overlapping_zones(lanes.overlapping, "tracks")
    if lanes.too_deep:
        builder.omissions.changed(f"zones below {_DEEPEST:,} levels go on in further tracks")
    capture = builder.capture
    capture.update(zones=0, gpu_zones=0, parents=0, gpu_parents=0, gpu_contexts=[])
    ranked = lanes.lanes
    if len(ranked) >= MOST_THREADS:  # Those with the most zones are kept.
        ranked = sorted(ranked, key=lambda lane: -lane.zones)
    for lane in ranked:
        is_gpu = zones.is_gpu[lane.track]
        tree = LazyList(0, functools.partial(_tree, lanes, lane, is_gpu, builder.last_time))
        if is_gpu:
            _add_gpu_context(builder, lane, tree, zones.locations[True])
        elif builder.has_room_for(lane.track, lane.number):
            thread = builder.thread(lane.track, lane.number)
            thread.update(zones=lane.zones, roots=lane.roots, tree=tree)
        else:
            builder.omissions.left_out("zones of threads beyond the 65,535 that fit", lane.zones)
            continue
        capture["gpu_zones" if is_gpu else "zones"] += lane.zones
        capture["gpu_parents" if is_gpu else "parents"] += lane.parents


def _add_gpu_context(
    builder: CaptureBuilder, lane: Lane, tree: LazyList, locations: set[int]
) -> None:
    name = builder.tracks[lane.track]["name"] or f"track {lane.track}"
    name = f"{name} ({lane.number + 1})" if lane.number else name
    timeline = {"roots": lane.roots, "zones": lane.zones, "tree": tree, "locations": locations}
    builder.capture["gpu_contexts"].append(
        {"calibrated": 1, "zones": lane.zones, "period": 1.0, "api": _CUSTOM_API}
        | {"name": builder.short_string(name)}
        | {"timelines": [timeline | {"version": PORTABLE}]}
    )


def _tree(lanes: Lanes, lane: Lane, is_gpu: bool, last_time: int) -> Iterator[bytes]:
    """The bytes of a lane's tree of zones."""
    time = 0
    for edges in lanes.edges(lane):
        begins, finished, times, locations, extras, children = (
            to_numpy(edges.column(name))
            for name in ("begins", "finished", "ts_ns", "location", "extra", "children")
        )
        if not finished.all():
            times = np.where(begins | finished, times, encode_open_end(times, last_time))
        deltas = np.diff(times, prepend=time)
        yield encode_edges(len(edges), begins, deltas, locations, extras, children, is_gpu)
        time = times[-1]


class _ZoneEncoder:
    """Gives each zone its location, and an extra if it needs one."""

    def __init__(self, builder: CaptureBuilder) -> None:
        self._builder = builder
        self.is_gpu = np.array([track["kind"] == "gpu" for track in builder.tracks], np.bool_)
        #: The locations that threads use (False), and those that GPUs use (True).
        self.locations: dict[bool, set[int]] = {False: set(), True: set()}
        self._location_of = np.zeros(len(builder.sites), np.int16)
        self._has_location = np.ones(len(builder.sites), np.bool_)
        self._site_names = array_of([site["name"] for site in builder.sites], pa.string())
        self._extras = builder.row_list("extras")
        self._extras.add(stack=[0])  # Number 0 stands for no extra.
        self._with_args = 0

    def batches(self) -> Iterator[pa.RecordBatch]:
        builder = self._builder
        if len(builder.sites) > builder.free_locations:
            self._assign_locations_to_busiest_sites()
        for batch in builder.source.batches("zones"):
            sites = to_numpy(batch.column("site"))
            is_gpu = self.is_gpu[to_numpy(batch.column("track"))]
            for on_gpu in (False, True):
                used = np.flatnonzero(np.bincount(sites[is_gpu == on_gpu]))
                self._assign_locations(used[self._location_of[used] == 0])
                self.locations[on_gpu].update(self._location_of[used].tolist())
            columns = {name: batch[name] for name in ("track", "dur_ns", "depth", "finished")}
            columns["start_ns"] = to_arrow(builder.times(batch, "start_ns"))
            columns["location"] = to_arrow(self._location_of[sites])
            columns["extra"] = to_arrow(self._add_extras(batch, sites, is_gpu))
            yield pa.record_batch(columns)

    def finish(self) -> None:
        capture, omissions = self._builder.capture, self._builder.omissions
        capture["extras"] = self._extras.finish()
        for on_gpu, name in ((False, "zone_counts"), (True, "gpu_zone_counts")):
            capture[name] = make_list(name, location=sorted(self.locations[on_gpu]))
        if self._with_args:
            omissions.changed(f"the args of {self._with_args:,} zones were added to their texts")
        if sharing := np.sum(~self._has_location):
            omissions.changed(
                f"{sharing:,} sites found no room among Tracy's source locations; their zones keep"
                f" their names, under the location {OTHER_SITES}"
            )

    def _assign_locations_to_busiest_sites(self) -> None:
        counts = np.zeros(len(self._builder.sites), np.int64)
        for batch in self._builder.source.batches("zones"):
            counts += np.bincount(to_numpy(batch.column("site")), minlength=len(counts))
        self._assign_locations(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)])

    def _assign_locations(self, sites: NumpyArray) -> None:
        for site in sites.tolist():
            location = self._builder.location(self._builder.sites[site])
            self._has_location[site] = location is not None
            self._location_of[site] = location or self._builder.shared_location()

    def _add_extras(
        self, batch: pa.RecordBatch, sites: NumpyArray, is_gpu: NumpyArray
    ) -> NumpyArray:
        """Returns each zone's extra. For a GPU zone, which can have none, it is its call stack."""
        builder, numbers = self._builder, np.zeros(len(batch), np.int32)
        names, texts, args = (batch.column(name) for name in ("name", "text", "args"))
        if not (has_location := self._has_location[sites]).all():
            names = pc.coalesce(names, self._site_names.take(to_arrow(sites, ~has_location)))
        if all(column.null_count == len(batch) for column in (names, texts, args)):
            return numbers
        colors, stacks, _, rest = split_args(builder, args)
        self._with_args += int(np.sum(to_numpy(rest.is_valid()) & ~is_gpu))
        texts = pc.coalesce(pc.binary_join_element_wise(texts, rest, scalar_of("\n")), texts, rest)
        has_details = to_numpy(names.is_valid()) | to_numpy(texts.is_valid()) | (colors > 0)
        builder.omissions.left_out(
            "names, texts and args of GPU zones", np.sum(has_details & is_gpu)
        )
        rows = np.flatnonzero((has_details | (stacks > 0)) & ~is_gpu)
        numbers[rows] = self._extras.rows + np.arange(len(rows))
        numbers[is_gpu] = stacks[is_gpu]
        chosen = (column.take(to_arrow(rows)) for column in (names, texts))
        name, text = (builder.short_numbers(builder.strings(column)) for column in chosen)
        self._extras.add(
            stack=stacks[rows], text=text, name=name, color=np.maximum(0, colors[rows])
        )
        return numbers
