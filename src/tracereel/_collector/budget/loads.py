"""A pool's table of `SiteLoad`, which `pool.h` defines. Its sites have the probe's numbers."""

from tracereel._collector._pool import Pool

_LOAD_BYTES = 24
_OPEN_CALLS_OFFSET, _IS_PINNED_OFFSET = 16, 20
_NO_LIMIT, _NO_MORE = 0, 1


class Loads:
    def __init__(self, pool: Pool) -> None:
        words, step = pool.loads.cast("Q"), _LOAD_BYTES // 8
        self._calls, self._limits = words[0::step], words[1::step]
        self._open_calls = pool.loads.cast("I")[_OPEN_CALLS_OFFSET // 4 :: _LOAD_BYTES // 4]
        self._is_pinned = pool.loads[_IS_PINNED_OFFSET::_LOAD_BYTES]

    def calls(self, site_count: int) -> list[int]:
        """How many calls each site has had recorded."""
        return self._calls[:site_count].tolist()

    def open_calls(self, site: int) -> int:
        return self._open_calls[site]

    def is_pinned(self, site: int) -> bool:
        return bool(self._is_pinned[site])

    def is_at_limit(self, site: int) -> bool:
        return _NO_LIMIT != self._limits[site] <= self._calls[site]

    def mute(self, site: int) -> None:
        self._limits[site] = _NO_MORE

    def allow(self, site: int, calls: int) -> None:
        """Let it have so many more, after which the probe mutes it."""
        self._limits[site] = min(self._calls[site] + calls, 2**64 - 1)

    def allow_all(self, site: int) -> None:
        self._limits[site] = _NO_LIMIT
