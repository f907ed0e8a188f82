"""A capture's sites, tracks and call stacks."""

import re

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import IntegerMap
from tracereel._errors import FormatError
from tracereel._model.columns import NumpyArray, appended, to_arrow
from tracereel._model.rows import Row
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import RAGGED, Record, all_rows, dtype_of, get_list, widen
from tracereel.formats.tracy._parser import ragged_items, split_items
from tracereel.formats.tracy._payload import Cursor
from tracereel.formats.tracy._strings import Strings, decode

_GPU_APIS = (
    *("GPU", "OpenGL", "Vulkan", "OpenCL", "Direct3D 12", "Direct3D 11", "Metal", "custom", "CUDA"),
    *("ROCm", "WebGPU"),
)
_MOST_LOCATIONS = 1 << 15
_MOST_INLINED = 32  # on average
_ADDRESS_BITS = 2**62 - 1
# Without debug information, Tracy names a frame by its function and the offset in it.
_OFFSET = re.compile(r" \+ \d+$")


class Locations:
    """The static locations in the order of their numbers, and then the dynamic ones, as sites."""

    def __init__(self, capture: Record, strings: Strings) -> None:
        static, keys = all_rows(capture, "static_locations"), all_rows(capture, "expansions")["key"]
        order = IntegerMap(static["key"], np.arange(len(static)), -1)(keys[1:_MOST_LOCATIONS])
        static = appended(static, np.zeros(1, static.dtype))[order]  # An unknown key is blank.
        dynamic = all_rows(capture, "dynamic_locations")[:_MOST_LOCATIONS]
        rows = np.concatenate([_layout.with_dtype(static, dynamic.dtype), dynamic])
        #: By a location's 16 bits, signed or not: its site, or -1.
        self.site_of = np.full(1 << 16, -1, np.int32)
        self.site_of[1 + np.arange(len(static))] = np.arange(len(static))
        self.site_of[~np.arange(len(dynamic))] = np.arange(len(static), len(rows))
        texts = (strings.texts(strings.of_refs(rows, ref)) for ref in ("name", "function", "file"))
        colors = _layout.swap_red_and_blue(rows["color"]).tolist()
        self.sites: list[Row] = [
            {"id": number, "name": name or function or "(unknown)", "function": function or None}
            | {"file": file or None, "line": line if file or line else None, "color": color or None}
            for number, (name, function, file, line, color) in enumerate(
                zip(*texts, rows["line"].tolist(), colors, strict=True)
            )
        ]


class Tracks:
    """The threads in file order, the GPU timelines, and then threads that only others mention."""

    def __init__(self, capture: Record, strings: Strings) -> None:
        self.rows: list[Row] = []
        self._capture = capture
        names, external = all_rows(capture, "thread_names"), all_rows(capture, "external_names")
        named = np.concatenate([names["id"], external["id"]])
        self._names = IntegerMap(named, strings.of_keys(appended(names["name"], external["name"])))
        self._programs = IntegerMap(external["id"], strings.of_keys(external["process"]))
        processes = all_rows(capture, "processes")
        self._pids = IntegerMap(processes["id"], processes["pid"])
        self._strings = strings
        self._ids: dict[int, int] = {}

        threads = [thread for thread in capture.get("threads", ()) if "id" in thread]
        self._add_threads([t["id"] for t in threads], [t.get("is_fiber") for t in threads])
        #: Each GPU timeline, with the id of its track.
        self.gpu_timelines: list[tuple[int, Record]] = []
        for number, context in enumerate(capture.get("gpu_contexts", ())):
            self._add_context(number, context)
        local = all_rows(capture, "local_threads")["id"][: 1 << 16]
        others = {*local.tolist(), *(t.get("id", 0) for t in capture.get("switches", ()))}
        for lock in capture.get("locks", ()):
            others.update(all_rows(lock, "lock_threads")["id"][:256].tolist())
        unlisted = sorted(others - self._ids.keys() - {0})
        self._add_threads(unlisted, [False] * len(unlisted))
        self.of_ids = IntegerMap(list(self._ids), list(self._ids.values()), -1)
        self._local = appended(self.of_ids(local), -1)

    def of_local(self, positions: NumpyArray) -> pa.Array:
        """A column of tracks, from positions in the table of local threads."""
        tracks = self._local.take(positions, mode="clip")
        return to_arrow(tracks, tracks >= 0)

    def _add_threads(self, ids: list[int], are_fibers: list[bool]) -> None:
        names, programs = (self._strings.texts(f(ids)) for f in (self._names, self._programs))
        for key, is_fiber, name, program, pid in zip(
            ids, are_fibers, names, programs, self._pids(ids).tolist(), strict=True
        ):
            tid = key
            if not (is_fiber or pid or self._capture["multiplier"]):
                pid, tid = divmod(key, 2**32)  # Tracy's importers, which have no timer, do this.
            self._ids.setdefault(key, len(self.rows))
            self._add("fiber" if is_fiber else "thread", name or str(tid), tid, pid, program)

    def _add_context(self, number: int, context: Record) -> None:
        timelines = [timeline for timeline in context.get("timelines", ()) if "tree" in timeline]
        if not timelines:
            return
        api = _GPU_APIS[context["api"]] if context["api"] < len(_GPU_APIS) else "GPU"
        (name,) = self._strings.texts([context.get("name", 0)])
        name = name or f"{api} context {number}"
        owners = self._strings.texts(self._names([timeline["thread"] for timeline in timelines]))
        for timeline, owner in zip(timelines, owners, strict=True):
            self.gpu_timelines.append((len(self.rows), timeline))
            suffix = f" ({owner or timeline['thread']})" if len(timelines) > 1 else ""
            self._add("gpu", name + suffix)

    def _add(
        self, kind: str, name: str, tid: int | None = None, pid: int = 0, program: str | None = None
    ) -> None:
        pid = pid or self._capture.get("pid", 0)
        self.rows.append(
            {"id": len(self.rows), "kind": kind, "name": name}
            | {"pid": _signed(pid) or None, "tid": None if tid is None else _signed(tid)}
            | {"process": program or decode(self._capture.get("program", b"")) or None}
        )


def _signed(value: int) -> int:
    """A u64 as the int64 with the same bits."""
    return (value + 2**63) % 2**64 - 2**63


class Stacks:
    """Call stacks as lists of sites, innermost first. An inlined call is a site of its own."""

    def __init__(self, name: str, capture: Record, strings: Strings, first_site: int) -> None:
        _, depths, frame_ids = _heads_and_elements(capture, "stacks", "count:u16", "id:u64")
        heads, lengths, calls = _heads_and_elements(
            capture, "stack_frames", _layout.FRAME_HEAD, _layout.FRAME_CALL
        )
        described = [widen(calls["function"]), widen(calls["file"]), calls["line"]]
        described.append(widen(heads["image"]).repeat(lengths))
        distinct, site_of_call = np.unique(np.stack(described, 1), axis=0, return_inverse=True)
        functions, files, images = (strings.texts(distinct[:, column]) for column in (0, 1, 3))
        self.sites: list[Row] = [
            {"name": _OFFSET.sub("", function or "(unknown)"), "function": function}
            | {"file": (image if file == "[unknown]" else file) or None}
            | {"line": line or None, "category": image or None}
            for function, file, line, image in zip(
                functions, files, distinct[:, 2].tolist(), images, strict=True
            )
        ]
        nameless = np.setdiff1d(frame_ids["id"], heads["id"])
        self.sites += [{"name": hex(key & _ADDRESS_BITS)} for key in nameless.tolist()]
        for number, site in enumerate(self.sites, first_site):
            site["id"] = number

        # A frame is one address. It stands for several calls where some were inlined.
        sites = appended(site_of_call, np.arange(len(distinct), len(self.sites))) + first_site
        lengths = appended(lengths, np.ones(len(nameless), np.int64))
        row_of_frame = IntegerMap(appended(heads["id"], nameless), np.arange(len(lengths)))
        rows = row_of_frame(frame_ids["id"])
        if lengths[rows].sum() > min(2**31 - 1, (1 << 22) + _MOST_INLINED * len(rows)):
            raise FormatError(
                f"{name}: its call stacks have more than {_MOST_INLINED} inlined calls for each"
                " frame, or 2**31 calls in all"
            )
        used = _lists(lengths, to_arrow(sites.astype(np.int32))).take(to_arrow(rows))
        ends = np.frombuffer(used.offsets.buffers()[1], np.int32, len(used) + 1)
        #: Each stack's depth, by its number. Number 0 stands for no stack, and is empty.
        self.depths = np.diff(ends[np.cumsum(appended([0, 0], depths))])
        self._lists = _lists(self.depths, used.flatten())

    def column(self, numbers: NumpyArray) -> pa.Array:
        return self._lists.take(to_arrow(self.known(numbers)))

    def known(self, numbers: NumpyArray) -> NumpyArray:
        """The numbers, with 0 for each that names no stack."""
        return np.where(numbers < len(self.depths), numbers, 0)


def _lists(lengths: NumpyArray, values: pa.Array) -> pa.ListArray:
    offsets = appended(0, np.cumsum(lengths, dtype=np.int64)).astype(np.int32)
    return pa.ListArray.from_arrays(to_arrow(offsets), values)


def _heads_and_elements(
    capture: Record, name: str, head: str, element: str
) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """A ragged list's heads, how many elements follow each, and all those elements."""
    lazy_list, size = get_list(capture, name), dtype_of(head).itemsize
    heads, elements = bytearray(), bytearray()
    for data, edges in ragged_items(Cursor(lazy_list.pieces()), RAGGED[name], lazy_list.rows):
        more_heads, more_elements = split_items(data, edges, size)
        heads += more_heads.data
        elements += more_elements.data
    rows = np.frombuffer(heads, dtype_of(head))
    return rows, rows["count"].astype(np.int64), np.frombuffer(elements, dtype_of(element))
