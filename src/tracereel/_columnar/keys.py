"""What counts as one row of statistics, across any number of traces."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._errors import UsageError
from tracereel._model.columns import to_numpy, zone_columns
from tracereel._model.rows import Row, ZoneColumns
from tracereel._model.source import Source

_IDENTITY = ("name", "file", "line", "category", "color")


class SiteKeys:
    """Numbers the sites, or the names. The same site in two traces gets one key."""

    def __init__(self, by: str, own_names: bool = True) -> None:
        """Without `own_names`, a zone that has a name of its own still counts as its site."""
        check_grouping(by)
        self._by_name = by == "name"
        self._renames = self._by_name and own_names
        self._numbers: dict[Any, int] = {}
        self.names: list[str] = []
        self.track_count = 0
        # By name, a key whose zones come from several places has no file and line.
        self._places: list[tuple[str | None, int | None]] = []

    def __len__(self) -> int:
        return len(self.names)

    def zones(self, sources: Iterable[Source]) -> Iterator[ZoneColumns]:
        """Their zones, with keys for sites. Tracks are numbered on from source to source."""
        for source in sources:
            first_track = self.track_count
            sites = source.zone_sites().to_pylist()
            site_keys = np.array([self.key(site) for site in sites], np.int32)
            are_the_same = np.array_equal(site_keys, np.arange(len(sites)))
            for batch in source.zone_times():
                columns = zone_columns(batch)
                keys = columns.site if are_the_same else site_keys.take(columns.site)
                if self._renames and batch.column("name").null_count < len(batch):
                    keys = self._rename(keys, batch.column("name"), columns.site, sites)
                tracks = columns.track + np.int32(first_track) if first_track else columns.track
                yield columns._replace(site=keys, track=tracks)
            # Asked last, as some formats know their tracks only once their zones have been read.
            self.track_count += source.row_count("tracks")

    def columns(self, keys: npt.NDArray[Any]) -> dict[str, Any]:
        """The name, file and line of these keys."""
        rows = keys.tolist()
        return {
            "name": pa.array([self.names[key] for key in rows], pa.string()),
            "file": pa.array([self._places[key][0] for key in rows], pa.string()),
            "line": pa.array([self._places[key][1] for key in rows], pa.int64()),
        }

    def add_label(self, name: str) -> int:
        """A key for a row that stands for no site."""
        self.names.append(name)
        self._places.append((None, None))
        return len(self) - 1

    def matching(self, pattern: re.Pattern[str] | None) -> npt.NDArray[np.bool_]:
        return np.array([not pattern or bool(pattern.search(n)) for n in self.names], np.bool_)

    def key(self, site: Row) -> int:
        name, place = site["name"] or "", (site["file"], site["line"])
        identity = name if self._by_name else tuple(site[field] for field in _IDENTITY)
        return self._numbered(identity, name, place)

    def absorb(self, other: "SiteKeys") -> npt.NDArray[np.int32]:
        """Take in the keys of another trace. Returns the number here of each."""
        entries = zip(other._numbers, other.names, other._places, strict=True)
        return np.array([self._numbered(*entry) for entry in entries], np.int32)

    def _numbered(self, identity: Any, name: str, place: tuple[str | None, int | None]) -> int:
        key = self._numbers.setdefault(identity, len(self))
        if key == len(self):
            self.names.append(name)
            self._places.append(place)
        elif self._places[key] != place:
            self._places[key] = (None, None)
        return key

    def _rename(
        self, keys: npt.NDArray[Any], names: Any, site_ids: npt.NDArray[Any], sites: list[Row]
    ) -> npt.NDArray[Any]:
        named = to_numpy(names.is_valid())
        encoded = names.drop_null().dictionary_encode()
        pairs = to_numpy(encoded.indices).astype(np.int64) << 32 | site_ids[named]
        distinct, positions = np.unique(pairs, return_inverse=True)
        texts = encoded.dictionary.to_pylist()
        found = [
            self.key(sites[p & 0xFFFFFFFF] | {"name": texts[p >> 32]}) for p in distinct.tolist()
        ]
        keys = keys.copy()
        keys[named] = np.array(found, np.int32)[positions]
        return keys


def check_grouping(by: str) -> None:
    if by not in ("site", "name"):
        raise UsageError(f"cannot group by {by!r}; choose site or name")


def compile_match(match: str | None) -> re.Pattern[str] | None:
    try:
        return None if match is None else re.compile(match)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise UsageError(
            f"{match!r} is not a regular expression: {error}; put a backslash before a bracket"
        ) from None
