"""Which traces are of the same program, so that they may be compared."""

import os
from collections import Counter
from collections.abc import Iterable

from tracereel._analysis.explain.many.profiles import Profile
from tracereel._analysis.own_code import roles

# Any two programs of one kind have these in common.
_SAYS_NOTHING = (roles.IMPORT, roles.OUTSIDE, roles.IDLE, roles.WAIT)


class _Outline:
    """A trace's functions, with their self times."""

    def __init__(self, profile: Profile) -> None:
        self.times = Counter[tuple[str, str]]()
        has_own_code = any(s.category not in (*_SAYS_NOTHING, roles.LIBRARY) for s in profile.sites)
        owners: list[int | None] = []
        for parent, number, _, _, self_ns in profile.paths.tolist():
            category = profile.sites[number].category
            is_callers = category in (roles.LIBRARY, roles.WAIT) and has_own_code and parent >= 0
            owner = owners[parent] if is_callers else None if category in _SAYS_NOTHING else number
            owners.append(owner)
            if owner is not None:
                site = profile.sites[owner]
                self.times[site.name, os.path.basename(site.file or "")] += self_ns
        self.names = {name for name, _ in self.times}

    def is_mostly_in(self, other: "_Outline") -> bool:
        """By its time or by the number of its functions. One without a file matches by name."""
        shared = [
            time_ns
            for (name, file), time_ns in self.times.items()
            if (name, file) in other.times
            or (name, "") in other.times
            or (not file and name in other.names)
        ]
        has_most_names = 3 * len(shared) >= 2 * len(self.times)
        has_most_time = 2 * sum(shared) >= self.times.total() and 4 * len(shared) >= len(self.times)
        return bool(shared) and (has_most_names or has_most_time)


def peer_groups(profiles: Iterable[Profile]) -> list[list[Profile]]:
    groups: list[tuple[_Outline, list[Profile]]] = []
    for profile in profiles:
        outline = _Outline(profile)
        for first, group in groups:
            if outline.is_mostly_in(first) or first.is_mostly_in(outline):
                group.append(profile)
                break
        else:
            groups.append((outline, [profile]))
    return [group for _, group in groups]
