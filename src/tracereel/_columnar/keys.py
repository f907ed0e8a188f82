"""What counts as one row of statistics, across any number of traces."""

import re
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._errors import UsageError
from tracereel._model.columns import ArrayOf, NumpyArray, to_numpy, zone_columns
from tracereel._model.rows import ESTIMATED, Row, ZoneColumns
from tracereel._model.source import Source
from tracereel._model.values import array_of
from tracereel._util.ids import Interner

_IDENTITY = ("name", "file", "line", "category", "color")
#: A file and a line.
_Place = tuple[str | None, int | None]


class SiteKeys:
    """Gives a key, counted from 0, to each site or name. The same site in two traces gets one."""

    def __init__(self, by: str, own_names: bool = True) -> None:
        """Without `own_names`, a zone that has a name of its own still counts as its site."""
        check_grouping(by)
        self._by_name = by == "name"
        self._uses_zone_names = self._by_name and own_names
        self._keys: Interner[Hashable] = Interner()
        self.names: list[str] = []
        self.track_count = 0
        self._muted: set[int] = set()
        # By name, a key whose zones come from several places has no file and line.
        self._places: list[_Place] = []

    def __len__(self) -> int:
        return len(self.names)

    def zones(self, sources: Iterable[Source]) -> Iterator[ZoneColumns]:
        """The sources' zones, with keys as their `site`. Tracks are numbered across all sources."""
        for source in sources:
            first_track = self.track_count
            sites = source.zone_sites().to_pylist()
            site_keys = np.array([self.key(site) for site in sites], np.int32)
            keys_are_ids = np.array_equal(site_keys, np.arange(len(sites)))
            for batch in source.zone_times():
                columns = zone_columns(batch)
                keys = columns.site if keys_are_ids else site_keys.take(columns.site)
                if self._uses_zone_names and batch.column("name").null_count < len(batch):
                    keys = self._with_zone_names(keys, batch.column("name"), columns.site, sites)
                if batch.column("finished").null_count:  # A view may show them under any site.
                    self._muted.update(
                        np.flatnonzero(np.bincount(keys[columns.finished == ESTIMATED])).tolist()
                    )
                tracks = columns.track + np.int32(first_track) if first_track else columns.track
                yield columns._replace(site=keys, track=tracks)
            # Asked last, as some formats know their tracks only once their zones have been read.
            self.track_count += source.row_count("tracks")

    def columns(self, keys: NumpyArray) -> dict[str, pa.Array]:
        """The name, file and line of these keys."""
        rows = keys.tolist()
        return {
            "name": array_of([self.names[key] for key in rows], pa.string()),
            "file": array_of([self._places[key][0] for key in rows], pa.string()),
            "line": array_of([self._places[key][1] for key in rows], pa.int64()),
        }

    def are_muted(self) -> ArrayOf[np.bool_]:
        """For each key, whether its zones are only some of its calls."""
        found = np.zeros(len(self), np.bool_)
        found[list(self._muted)] = True
        return found

    def add_label(self, name: str) -> int:
        """A key for a row that stands for no site."""
        return self._key_of(object(), name, (None, None))

    def matching(self, pattern: re.Pattern[str] | None) -> ArrayOf[np.bool_]:
        """For each key, whether its name matches. Without a pattern, all do."""
        return np.array([not pattern or bool(pattern.search(n)) for n in self.names], np.bool_)

    def key(self, site: Row) -> int:
        name, place = site["name"] or "", (site["file"], site["line"])
        identity = name if self._by_name else tuple(site[field] for field in _IDENTITY)
        key = self._key_of(identity, name, place)
        if site.get("muted"):
            self._muted.add(key)
        return key

    def absorb(self, other: "SiteKeys") -> ArrayOf[np.int32]:
        """Take in the keys of another trace. Returns, for each of them, its key here."""
        entries = zip(other._keys, other.names, other._places, strict=True)
        keys = [self._key_of(*entry) for entry in entries]
        self._muted.update(keys[key] for key in other._muted)
        return np.array(keys, np.int32)

    def _key_of(self, identity: Hashable, name: str, place: _Place) -> int:
        key = self._keys[identity]
        if key == len(self):
            self.names.append(name)
            self._places.append(place)
        elif self._places[key] != place:
            self._places[key] = (None, None)
        return key

    def _with_zone_names(
        self, keys: NumpyArray, names: pa.Array, site_ids: NumpyArray, sites: list[Row]
    ) -> NumpyArray:
        """`keys`, where each zone that has a name of its own gets the key of that name."""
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


class FunctionKeys(SiteKeys):
    """Keys for the frames of samples. By name, none has a file or a line."""

    def function_key(self, site: Row, is_one_line: bool) -> int:
        """A site that is one line, as Tracy's are, counts as its function, at the first line."""
        name, file, line = site["name"] or "", site["file"], site["line"]
        if self._by_name:
            return self._key_of(name, name, (None, None))
        if not is_one_line:
            return self.key(site)
        if (name, file) not in self._keys:
            return self._key_of((name, file), name, (file, line))
        key = self._keys[name, file]
        lines = [known for known in (line, self._places[key][1]) if known is not None]
        self._places[key] = file, min(lines, default=None)
        return key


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
