"""Choosing the few ordinary requests or calls that the slow ones are compared with."""

from collections.abc import Hashable
from dataclasses import dataclass

#: So many in a row are kept of a new name.
FIRST_EXAMPLES = 4
_MOST_NAMES = 1000


@dataclass
class _History:
    count: int = 0
    next_count: int = 16
    kept_ns: int = 0
    has_had_slow_one: bool = False


class Examples:
    """The first few of each name, ever rarer ones after those, and then one in each interval.

    One more follows a slow one, since the load may have changed.
    """

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._by_name: dict[Hashable, _History] = {}

    def note_slow_one(self, name: Hashable) -> None:
        if name in self._by_name:
            self._by_name[name].has_had_slow_one = True

    def takes(self, name: Hashable, time_ns: int) -> bool:
        if name not in self._by_name:
            if len(self._by_name) >= _MOST_NAMES:  # A client can make up methods without end.
                return False
            self._by_name[name] = _History()
            if len(self._by_name) == 1:  # The very first fills caches, and is large and unusual.
                return False
        history = self._by_name[name]
        history.count += 1
        wait_ns = self._interval_ns // 10 if history.has_had_slow_one else self._interval_ns
        if history.count == history.next_count:
            history.next_count *= 4
        elif history.count > FIRST_EXAMPLES and time_ns - history.kept_ns < wait_ns:
            return False
        history.kept_ns, history.has_had_slow_one = time_ns, False
        return True
