"""Which time ranges to keep: those of slow or unfinished requests or calls, and of examples."""

import itertools
import re
import shlex
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from tracereel._collector.keeping._sifting import chosen_zones
from tracereel._collector.keeping.examples import FIRST_EXAMPLES, Examples
from tracereel._collector.keeping.ranges import KeptRanges
from tracereel._collector.keeping.rows import ContextRow, columns_getter, running_rows
from tracereel._collector.keeping.sites import SiteFlags, is_coroutine, is_named
from tracereel._collector.process import TracedProcess
from tracereel._collector.site import Site
from tracereel._model.rows import (
    BEGAN_EARLIER,
    BEGAN_EARLIER_AND_RETURNED,
    KEPT_OF_A_LONG_ONE_NS,
    Row,
    ZoneColumns,
)
from tracereel._util.wording import counted, duration

_ENDED_REQUEST = columns_getter("requests", "name start_ns dur_ns finished")
_NAME_AND_START = columns_getter("requests", "name start_ns")
_NAMES = columns_getter("requests", "name route text path")
_RUNNING_REQUEST = columns_getter("requests", "id start_ns")
# A route, perhaps after its method.
_ROUTE = re.compile(r"([A-Z*]+ )?/")
_MOST_TIMES_SLOW = 10
_EARLIER_REQUEST = "a request that was under way"
# How the `args` of an earlier call begin.
_RUNNING, _RETURNED = BEGAN_EARLIER[:-1], BEGAN_EARLIER_AND_RETURNED[:-1]


class Chooser:
    """It looks at the zones and requests that `names` choose, or at all requests without names."""

    def __init__(
        self, slow_ns: int, names: Sequence[str], flags: SiteFlags, example_interval_ns: int
    ) -> None:
        self.slow_ns, self.names = slow_ns, names
        self.ranges = KeptRanges()
        #: How many were slow or never ended.
        self._slow_count = 0
        self._flags = flags
        self._examples = Examples(example_interval_ns)
        self.has_seen_any = False
        self._routes = list(filter(_ROUTE.match, names))
        self._matched_routes: set[str] = set()
        #: One that hangs, or a stream, would otherwise make it a full recording from then on.
        self._most_ns = max(KEPT_OF_A_LONG_ONE_NS, _MOST_TIMES_SLOW * slow_ns) if slow_ns else 2**62
        self._first_too_long: Hashable | None = None
        #: A request that was under way has no row and no known route, so it may be any.
        self._takes_earlier_requests = not names or bool(self._routes)
        #: The tracks whose one has been noted. An application may be mounted in another.
        self._with_earlier_request: set[int] = set()

    def note_zones(self, columns: ZoneColumns, unfinished: list[tuple[int, int, int]]) -> None:
        for site, start_ns, end_ns in unfinished:
            self.ranges.add(end_ns, end_ns)  # It is kept, and so its callers must be.
            if self._flags.are_chosen[site]:
                self._note(site, start_ns, end_ns, is_finished=False)
        if self.names:
            found = chosen_zones(columns, self._flags.are_chosen, self.slow_ns, FIRST_EXAMPLES + 1)
            for zone in found:
                self._note(*zone)

    def note_earlier_requests(
        self, columns: ZoneColumns, details: dict[int, dict[str, str]]
    ) -> None:
        """Those that were under way when a capture began, which are known by their handlers."""
        for row, texts in details.items() if self._takes_earlier_requests else ():
            if not _began_earlier(texts):
                continue
            track, site = (_value_at(column, "i", row) for column in (columns.track, columns.site))
            if self._flags.handle_requests[site] and track not in self._with_earlier_request:
                self._with_earlier_request.add(track)
                start_ns = _value_at(columns.start_ns, "q", row)
                end_ns = start_ns + _value_at(columns.dur_ns, "q", row)
                has_returned = texts["args"].startswith(_RETURNED)
                self._note(_EARLIER_REQUEST, start_ns, end_ns, has_returned)

    def note_spans(self, rows: list[Row], now_ns: int) -> None:
        for row in rows:
            if self._flags.are_chosen[row["site"]]:
                is_finished = row["dur_ns"] is not None
                end_ns = row["start_ns"] + row["dur_ns"] if is_finished else now_ns
                self._note(row["site"], row["start_ns"], end_ns, is_finished)

    def note_requests(self, rows: list[ContextRow]) -> None:
        for name, start_ns, dur_ns, is_finished in map(_ENDED_REQUEST, self._chosen(rows)):
            self._note(name, start_ns, start_ns + dur_ns, is_finished)

    def undecided_since(self, processes: Iterable[TracedProcess], now_ns: int) -> int:
        """Keep the running ones that are slow by now. Returns when the first other one began."""
        earliest_ns = now_ns
        for name, start_ns in self._running(processes):
            if now_ns - start_ns >= self.slow_ns:
                self._keep(name, start_ns, max(start_ns, now_ns))
            else:
                earliest_ns = min(earliest_ns, start_ns)
        return earliest_ns

    def describe_slow_ones(self) -> str:
        noun = "request" if len(self._routes) == len(self.names) else "call"
        which = counted(self._slow_count, noun)
        length = f" of {duration(self.slow_ns)} or more" if self.slow_ns else ""
        return f"the detail of {which}{length}, and totals for the rest"

    def describe_problems(self, sites: Sequence[Site]) -> list[str]:
        chosen = list(itertools.compress(sites, self._flags.are_chosen))
        problems = [self._describe_unmatched(chosen)]
        if coroutine := next(filter(is_coroutine, chosen), None):
            problems.append(
                f"{coroutine.name} is a coroutine, and --keep-of saw only its steps and not its"
                " awaits; name its route instead, or decorate it with @tracereel.zone()"
            )
        if (name := self._first_too_long) is not None:
            name = sites[name].name if isinstance(name, int) else name
            problems.append(
                f"{name} ran for more than {duration(self._most_ns)}, and only that much of the"
                " detail around it was kept"
            )
        return list(filter(None, problems))

    def _describe_unmatched(self, chosen: list[Site]) -> str:
        """A warning if there was nothing to choose from. Else it is empty."""
        if not self.names and not self.has_seen_any:
            return (
                "the program served no requests, so --keep-slow kept only totals;"
                " name a function or a zone with --keep-of"
            )
        unmatched = [
            name
            for name in self.names
            if name not in self._matched_routes and not any(is_named(s, name) for s in chosen)
        ]
        if not unmatched:
            return ""
        options = " or ".join(f"--keep-of {shlex.quote(name)}" for name in unmatched)
        return (
            f"no function, zone or route that was recorded matches {options};"
            " give a name such as save, Cart.save, shop.cart:Cart.save or 'GET /cart/*'"
        )

    def _note(self, name: Hashable, start_ns: int, end_ns: int, is_finished: bool = True) -> None:
        self.has_seen_any = True
        if end_ns - start_ns >= self.slow_ns or not is_finished:
            self._slow_count += 1
            self._examples.note_slow_one(name)
        elif not self._examples.takes(name, end_ns):
            return
        self._keep(name, start_ns, end_ns)
        self.ranges.add(end_ns, end_ns)  # Its own row is kept, however long it is.

    def _keep(self, name: Hashable, start_ns: int, end_ns: int) -> None:
        if end_ns - start_ns > self._most_ns and self._first_too_long is None:
            self._first_too_long = name
        self.ranges.add(start_ns, min(end_ns, start_ns + self._most_ns))

    def _chosen(self, requests: list[ContextRow]) -> list[ContextRow]:
        if not self.names:
            return requests
        return list(filter(self._has_chosen_route, requests)) if self._routes else []

    def _has_chosen_route(self, request: ContextRow) -> bool:
        texts = list(filter(None, _NAMES(request)))
        matched = [r for r in self._routes if any(r == t or fnmatchcase(t, r) for t in texts)]
        self._matched_routes.update(matched)
        return bool(matched)

    def _running(self, processes: Iterable[TracedProcess]) -> Iterator[tuple[Hashable, int]]:
        """The name or the site, and the start, of each that may have to be kept."""
        are_chosen = self._flags.are_chosen
        for process in processes:
            yield from map(_NAME_AND_START, self._chosen(running_rows(process, "requests")))
            if self._takes_earlier_requests and 1 in self._flags.handle_requests:
                yield from self._running_earlier_requests(process)
            if 1 in are_chosen:
                for thread in process.threads.live.values():
                    yield from ((z[0], z[1]) for z in thread.stack.zones() if are_chosen[z[0]])
                spans = process.state.spans.running()
                yield from ((site, start_ns) for _, site, start_ns in spans if are_chosen[site])

    def _running_earlier_requests(self, process: TracedProcess) -> Iterator[tuple[Hashable, int]]:
        for thread in process.threads.live.values():
            zones = thread.stack.zones() if thread.has_earlier_calls else []
            for site, start_ns, _, texts, *_ in zones:
                if self._flags.handle_requests[site] and _began_earlier(texts):
                    yield _EARLIER_REQUEST, start_ns


def _began_earlier(texts: dict[str, str]) -> bool:
    return texts.get("args", "").startswith((_RUNNING, _RETURNED))


def _value_at(column: bytes, code: str, row: int) -> int:
    return int(struct.unpack_from(code, column, row * struct.calcsize(code))[0])


def running_requests(process: TracedProcess) -> dict[int, int]:
    """Their starts, by their ids."""
    return dict(map(_RUNNING_REQUEST, running_rows(process, "requests")))
