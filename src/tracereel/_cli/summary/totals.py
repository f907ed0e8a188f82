"""The summary of a recording that is not read again, from the collector's totals for each site."""

from collections import Counter
from collections.abc import Collection, Mapping

from tracereel._collector.site import Site
from tracereel._model import known_functions as known
from tracereel._model.metadata import Metadata, check_metadata
from tracereel._model.origins import Origins
from tracereel._util import muted_words
from tracereel._util.wording import duration, location, shortened, table_lines

_MOST_ROWS = 10
_WAITING = known.WAIT_FOR_OTHERS | known.WAIT_FOR_WORK | known.SERVE_AND_WAIT


def totals_lines(
    totals: Mapping[int, tuple[int, int, int]],
    sites: Mapping[int, Site],
    metadata: Metadata,
    muted_sites: Collection[int] = (),
) -> list[str]:
    """A row for each own function and each package. Who called a package is not known here."""
    origins = Origins(check_metadata(metadata), (), ())
    times, counts, waiting_ns = Counter[tuple[str, str]](), Counter[tuple[str, str]](), 0
    muted_rows = set()
    for id_, (count, _, self_ns) in totals.items():
        site = sites[id_]
        row = shortened(site.name or ""), location(site.file, site.line)
        origin = origins.of(site.file) if site.file and site.name == site.function else None
        if origin and not origin.is_own:
            if f"{origin.module}:{site.function}" in _WAITING:
                waiting_ns += self_ns
                continue
            row = "(imports)" if origin.package == "importlib" else f"({origin.package})", ""
        times[row] += self_ns
        counts[row] += count
        if id_ in muted_sites:
            muted_rows.add(row)
    busy_ns = max(1, times.total())
    rows = []
    for (name, where), self_ns in times.most_common(_MOST_ROWS):
        time, calls = duration(self_ns), f"{counts[name, where]:,}"
        if (name, where) in muted_rows:
            time, calls = muted_words.muted_time(time, False), muted_words.partial_count(calls)
            name += muted_words.MARK
        rows.append((time, f"{self_ns / busy_ns:.1%}", calls, name, where))
    lines = table_lines(("self", "share", "count", "name", "where"), rows, [True] * 3 + [False] * 2)
    if 100 * waiting_ns >= busy_ns:
        lines.append(f"Apart from that, threads spent {duration(waiting_ns)} idle or waiting.")
    if muted_sites:
        lines.append(muted_words.explanation(has_estimates=False))
    return [*lines, ""]
