"""Which time ranges to keep: those of slow or unfinished requests or calls, and of examples."""

import shlex
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tracereel._collector.keeping._sifting import chosen_zones
from tracereel._collector.keeping.examples import FIRST_EXAMPLES, Examples
from tracereel._collector.keeping.ranges import KeptRanges
from tracereel._collector.keeping.rows import ContextRow, columns_getter, running_rows
from tracereel._collector.keeping.sites import SiteFlags, is_named
from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Site
from tracereel._model.rows import Row, ZoneColumns
from tracereel._util.wording import counted, duration

_ENDED_REQUEST = columns_getter("requests", "name start_ns dur_ns finished")
_RUNNING_REQUEST = columns_getter("requests", "id start_ns")


class Chooser:
    """It looks at the zones that `names` choose, or at the requests if there are no names."""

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

    def note_zones(self, columns: ZoneColumns, unfinished: list[tuple[int, int, int]]) -> None:
        for site, start_ns, end_ns in unfinished:
            self.ranges.add(end_ns, end_ns)  # It is kept, and so its callers must be.
            if self._flags.are_chosen[site]:
                self._note(site, start_ns, end_ns, is_finished=False)
        if self.names:
            found = chosen_zones(columns, self._flags.are_chosen, self.slow_ns, FIRST_EXAMPLES + 1)
            for zone in found:
                self._note(*zone)

    def note_spans(self, rows: list[Row], now_ns: int) -> None:
        for row in rows:
            if self._flags.are_chosen[row["site"]]:
                is_finished = row["dur_ns"] is not None
                end_ns = row["start_ns"] + row["dur_ns"] if is_finished else now_ns
                self._note(row["site"], row["start_ns"], end_ns, is_finished)

    def note_requests(self, rows: list[ContextRow]) -> None:
        if not self.names:
            for name, start_ns, dur_ns, is_finished in map(_ENDED_REQUEST, rows):
                self._note(name, start_ns, start_ns + dur_ns, is_finished)

    def undecided_since(self, processes: Iterable[TracedProcess], now_ns: int) -> int:
        """Keep the running ones that are slow by now. Returns when the first other one began."""
        earliest_ns = now_ns
        for start_ns in self._running_starts(processes):
            if now_ns - start_ns >= self.slow_ns:
                self.ranges.add(start_ns, max(start_ns, now_ns))
            else:
                earliest_ns = min(earliest_ns, start_ns)
        return earliest_ns

    def describe_slow_ones(self) -> str:
        which = counted(self._slow_count, "call" if self.names else "request")
        length = f" of {duration(self.slow_ns)} or more" if self.slow_ns else ""
        return f"the detail of {which}{length}, and totals for the rest"

    def describe_unmatched(self, sites: Iterable[Site]) -> str:
        """A warning if there was nothing to choose from. Else it is empty."""
        if not self.names and not self.has_seen_any:
            return (
                "the program served no requests, so --keep-slow kept only totals;"
                " name a function or a zone with --keep-of"
            )
        chosen = [site for site, flag in zip(sites, self._flags.are_chosen, strict=False) if flag]
        unmatched = [n for n in self.names if not any(is_named(site, n) for site in chosen)]
        if not unmatched:
            return ""
        options = " or ".join(f"--keep-of {shlex.quote(name)}" for name in unmatched)
        return (
            f"no function or zone that was recorded matches {options};"
            " give a name such as save, Cart.save or shop.cart:Cart.save"
        )

    def _note(self, name: Hashable, start_ns: int, end_ns: int, is_finished: bool = True) -> None:
        self.has_seen_any = True
        if end_ns - start_ns >= self.slow_ns or not is_finished:
            self._slow_count += 1
            self._examples.note_slow_one(name)
        elif not self._examples.takes(name, end_ns):
            return
        self.ranges.add(start_ns, end_ns)

    def _running_starts(self, processes: Iterable[TracedProcess]) -> Iterator[int]:
        are_chosen = self._flags.are_chosen
        for process in processes:
            if not self.names:
                yield from running_requests(process).values()
            elif 1 in are_chosen:
                for thread in process.threads.live.values():
                    yield from (zone[1] for zone in thread.stack.zones() if are_chosen[zone[0]])
                spans = process.state.spans.running()
                yield from (start_ns for _, site, start_ns in spans if are_chosen[site])


def running_requests(process: TracedProcess) -> dict[int, int]:
    """Their starts, by their ids."""
    return dict(map(_RUNNING_REQUEST, running_rows(process, "requests")))
