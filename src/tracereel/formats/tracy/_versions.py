"""What each file version can hold, and carrying a capture from one version to another."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import ROWS, LazyList, Record, Version, get_list, lazy_list_of

#: NEWEST is the last version whose layout is known. Its patch releases are read as if they had it.
OLDEST, NEWEST = (0, 7, 5), (0, 14, 0)
SUPPORTED_RANGE = "0.7.5 to 0.14.x"
TOO_OLD_ADVICE = "pass it through `update` of Tracy 0.7.8 first"
FIRST_WITH_STREAMS = (0, 11, 0)
#: The version that every release from 0.11.0 on opens. Each refuses a file that is newer than
#: itself, and 0.14.1 refuses one that is older than this.
PORTABLE = (0, 11, 0)

SEVERITIES = ("trace", "debug", "info", "warning", "error", "fatal")
INFO = SEVERITIES.index("info")
WATTS = 3

#: The versions that changed the layout of the threads, or of what follows them.
_BODY_CHANGES = (
    *((0, 7, patch) for patch in range(6, 16)),
    *((0, 8, 3), (0, 8, 5), (0, 11, 1), (0, 11, 3), (0, 12, 4)),
)


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def is_supported(version: Version) -> bool:
    return version >= OLDEST and version[:2] <= NEWEST[:2]


def parse(text: str) -> Version:
    found = re.fullmatch(r"v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?", str(text))
    version = tuple(int(number or 0) for number in found.groups()) if found else ()
    if not is_supported(version) or max(version) > 255:
        raise UsageError(
            f"Tracy's version {text!r} cannot be written; choose one from {SUPPORTED_RANGE}"
        )
    return version


def _records_in(record: Record, *path: str) -> list[Record]:
    """All the records that are reached through these lists, such as each die of each package."""
    found = [record]
    for name in path:
        found = [item for parent in found for item in parent.get(name, ())]
    return found


class _Feature(NamedTuple):
    """Something that versions before `since` cannot hold."""

    since: Version
    description: str
    #: The lists that lead to the records that may have it.
    path: tuple[str, ...]
    #: How often one such record has it.
    count: Callable[[Record], int]


def _has_field(name: str) -> Callable[[Record], bool]:
    return lambda record: bool(record.get(name))


def _row_count(name: str) -> Callable[[Record], int]:
    return lambda record: get_list(record, name).rows


def _rows_where(
    name: str, field: str, test: Callable[[NumpyArray], NumpyArray]
) -> Callable[[Record], int]:
    def count(record: Record) -> int:
        lazy_list = get_list(record, name)
        if field not in (lazy_list.dtype.names or ()):
            return 0
        return sum(int(np.count_nonzero(test(rows))) for rows in lazy_list.arrays())

    return count


_FEATURES = (
    _Feature((0, 7, 6), "names of GPU contexts", ("gpu_contexts",), _has_field("name")),
    _Feature((0, 7, 9), "addresses with hardware samples", (), _row_count("hardware_samples")),
    _Feature(
        (0, 7, 11), "marks of fibers, which become threads", ("threads",), _has_field("is_fiber")
    ),
    _Feature(
        (0, 7, 14), "samples at context switches", ("threads",), _row_count("waiting_samples")
    ),
    _Feature(
        (0, 8, 3), "plot styles", ("plots",), lambda p: bool(p.get("steps") or p.get("color"))
    ),
    _Feature((0, 9, 2), "on-demand flags", (), lambda c: c.get("on_demand", 0) > c["frame_offset"]),
    _Feature((0, 11, 1), "thread group hints", ("threads",), _has_field("group")),
    _Feature((0, 11, 2), "CPU dies", ("packages", "dies"), _has_field("id")),
    _Feature(
        (0, 11, 3),
        "wake-up CPUs",
        ("switches",),
        _rows_where("runs", "wake_cpu", lambda turns: turns["wake_cpu"] != turns["cpu"]),
    ),
    _Feature(
        (0, 12, 4),
        "GPU query ids",
        ("gpu_contexts", "timelines"),
        lambda timeline: timeline["zones"] if timeline["version"] >= (0, 12, 4) else 0,
    ),
    _Feature((0, 12, 4), "GPU notes", ("gpu_contexts",), _row_count("notes")),
    _Feature((0, 12, 4), "names of GPU notes", ("gpu_contexts",), _row_count("note_names")),
    _Feature(
        (0, 13, 2),
        "levels of messages",
        (),
        _rows_where("messages", "severity", lambda m: (m["severity"] != INFO) | (m["source"] > 0)),
    ),
    _Feature((0, 13, 4), "sections", ("categories",), _row_count("sections")),
    _Feature((0, 13, 5), "categories of sections", ("categories",), _has_field("id")),
    _Feature(
        (0, 13, 5),
        "names of section categories",
        (),
        _rows_where("category_names", "name", lambda rows: _layout.widen(rows["name"])),
    ),
)


def _count(feature: _Feature, capture: Record) -> int:
    return sum(map(feature.count, _records_in(capture, *feature.path)))


def oldest_that_holds(capture: Record) -> Version:
    """The oldest version, from PORTABLE on, that loses nothing of the capture."""
    newer = (feature for feature in reversed(_FEATURES) if feature.since > PORTABLE)
    return next((f.since for f in newer if _count(f, capture)), PORTABLE)


def have_same_body(old: Version, new: Version) -> bool:
    """Whether the threads and all that follows them can be copied from one to the other."""
    changes = list(_BODY_CHANGES)
    if new > old:
        changes += [(0, 13, 3), (0, 13, 6)]  # These take some lists to be sorted.
    return not any(min(old, new) < version <= max(old, new) for version in changes)


def adapt(capture: Record, old: Version, new: Version, omissions: Omissions) -> None:
    """Change the records of one version, in place, so that they mean the same in another."""
    for feature in _FEATURES:
        if new < feature.since <= old:
            omissions.left_out(feature.description, _count(feature, capture))
    for since, upgrade in _UPGRADES.items():
        if old < since <= new:
            upgrade(capture)
    if (old < (0, 7, 7)) != (new < (0, 7, 7)):
        _change_rows(capture, "extras", _swap_colors)
    if new < (0, 11, 2):
        for package in _records_in(capture, "packages"):
            package["dies"] = [{"cores": _records_in(package, "dies", "cores")}]
    if new == (0, 13, 4) and _records_in(capture, "categories"):
        sections = np.concatenate([_layout.all_rows(c, "sections") for c in capture["categories"]])
        order = np.argsort(_layout.widen(sections["start"]), kind="stable")
        capture["categories"] = [{"sections": lazy_list_of(sections[order])}]


def needs_old_loader_fixes(old: Version, release: Version | None) -> bool:
    return release is not None and old != release < (0, 10, 0)


def fix_for_old_loaders(capture: Record, release: Version) -> None:
    """Avoid what releases before 0.10 fail on, although their layout can hold it."""
    for plot in _records_in(capture, "plots"):
        if plot["format"] == WATTS:
            plot["format"] = 0
            plot["kind"] = 0
    stacks = get_list(capture, "stacks")
    if release < (0, 9, 1) and stacks.rows.bit_count() == 1:
        # They overrun their heap when the number of call stacks is a power of two.
        spare = 2 if stacks.rows == 1 else 1
        capture["stacks"] = LazyList(
            stacks.rows + spare, lambda: itertools.chain(stacks.pieces(), [bytes(2 * spare)])
        )


def _change_rows(record: Record, name: str, change: Callable[[NumpyArray], None]) -> None:
    """Give a list the newest layout, and have `change` edit the rows as they are read."""
    old, dtype = get_list(record, name), _layout.dtype_of(ROWS[name])

    def pieces() -> Iterator[bytes]:
        for rows in old.arrays():
            rows = _layout.with_dtype(rows, dtype).copy()
            change(rows)
            yield rows.tobytes()

    record[name] = LazyList(old.rows, pieces, dtype)


def _swap_colors(extras: NumpyArray) -> None:
    extras["color"] = _layout.narrow(_layout.swap_red_and_blue(_layout.widen(extras["color"])), 3)


def _sort_by_time(parents: str, name: str, capture: Record) -> None:
    def pieces(old: Record) -> Iterator[bytes]:
        rows = _layout.all_rows(old, name)
        times = np.cumsum(rows["dt"])
        order = np.argsort(times, kind="stable")
        rows = rows[order]
        rows["dt"] = np.diff(times[order], prepend=0)
        yield rows.tobytes()

    for record in _records_in(capture, parents):
        if name in record:
            record[name] = record[name]._replace(pieces=functools.partial(pieces, dict(record)))


def _add_plot_sums(capture: Record) -> None:
    for plot in capture["plots"]:
        plot["sum"] = sum(float(rows["value"].sum()) for rows in get_list(plot, "points").arrays())


def _list_gpu_locations(capture: Record) -> None:
    used = set().union(*(t["locations"] for t in _records_in(capture, "gpu_contexts", "timelines")))
    capture["gpu_zone_counts"] = _layout.make_list("gpu_zone_counts", location=sorted(used))


def _fill_plots(capture: Record) -> None:
    for plot in capture["plots"]:
        plot["fill"] = 1


def _add_on_demand(capture: Record) -> None:
    capture["on_demand"] = capture["frame_offset"] > 0


def _add_wake_cpus(capture: Record) -> None:
    for thread in capture["switches"]:
        _change_rows(thread, "runs", lambda turns: np.copyto(turns["wake_cpu"], turns["cpu"]))


def _add_severities(capture: Record) -> None:
    _change_rows(capture, "messages", lambda messages: messages["severity"].fill(INFO))


def _name_the_category(capture: Record) -> None:
    if "categories" in capture:
        capture["category_names"] = _layout.make_list("category_names", id=[0])


#: What a reader of each version takes for granted, where that is not 0.
_UPGRADES: dict[Version, Callable[[Record], None]] = {
    (0, 7, 10): _add_plot_sums,
    (0, 7, 13): functools.partial(_sort_by_time, "threads", "samples"),
    (0, 7, 15): _list_gpu_locations,
    (0, 8, 3): _fill_plots,
    (0, 9, 2): _add_on_demand,
    (0, 11, 3): _add_wake_cpus,
    (0, 13, 2): _add_severities,
    (0, 13, 3): functools.partial(_sort_by_time, "plots", "points"),
    (0, 13, 5): _name_the_category,
    (0, 13, 6): functools.partial(_sort_by_time, "threads", "waiting_samples"),
}
