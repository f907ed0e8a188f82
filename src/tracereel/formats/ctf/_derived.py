"""The model's tables, worked out from the events of a trace that another tracer wrote."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tracereel._columnar.nesting import nest
from tracereel._errors import UsageError
from tracereel._model.rows import Row
from tracereel._model.schemas import DEFINITION_TABLES, SCHEMAS, batch_from_rows
from tracereel.formats._shared.symbols import read_symbols
from tracereel.formats.ctf import _rules
from tracereel.formats.ctf._definitions import Definitions
from tracereel.formats.ctf._events import Events
from tracereel.formats.ctf._pairing import Pairing
from tracereel.formats.ctf._rocprofiler import Rocprofiler

_ROCPROFILER_TABLES = ("flows", "instants", "counters")


class DerivedTables:
    def __init__(
        self,
        events: Events,
        last_time: int,
        pairs: Sequence[Sequence[str]],
        pair_key: str | None,
        symbols: Sequence[str],
    ) -> None:
        if symbols and not events.named(*_rules.FUNCTION_EVENTS):
            raise UsageError(f"{events.root}: symbols are for function tracing, and it has none")
        self.metadata: dict[str, Any] = {}
        self._events, self._last_time = events, last_time
        self._definitions = definitions = Definitions(events)
        self._rocprofiler = Rocprofiler(events, definitions)
        own = [_rules.user_rule(events, definitions, begin, end, pair_key) for begin, end in pairs]
        known = [
            _rules.function_rule(events, definitions, list(map(read_symbols, symbols))),
            _rules.callback_rule(events, definitions),
            self._rocprofiler.rule(),
        ]
        # A user's pair takes the place of a known rule for the same events. A keyed rule is about
        # many pairs of events, and keeps the others.
        taken = {number for rule in own for number in rule.wanted}
        rules = own + [
            rule._replace(wanted={n: f for n, f in rule.wanted.items() if n not in taken})
            for rule in known
            if rule.is_keyed or not taken & rule.wanted.keys()
        ]
        self._rules = [
            rule._replace(wanted=timed)
            for rule in rules
            if (timed := {n: f for n, f in rule.wanted.items() if events.kinds[n].stream.clock})
        ]
        self._losses: list[Row] | None = None
        self._zone_count = 0
        self._lock = threading.Lock()

    def read(self, table: str) -> Iterator[pa.RecordBatch]:
        if table not in (*DEFINITION_TABLES, *_ROCPROFILER_TABLES, "zones", "losses"):
            return
        losses = self._discover()
        if table in DEFINITION_TABLES:
            yield batch_from_rows(SCHEMAS[table], self._definitions.rows[table])
        elif table == "losses":
            yield batch_from_rows(SCHEMAS[table], losses)
        elif table != "zones":
            yield from filter(len, getattr(self._rocprofiler, table)())
        elif len(self._rules) == 1 and not self._rules[0].is_keyed:
            yield from self._pairings()[0].nested()
        elif self._rules:
            ends = dict.fromkeys(range(len(self._definitions.rows["tracks"])), self._last_time)
            yield from nest(itertools.chain(*(p.loose() for p in self._pairings())), ends)

    def zone_count(self) -> int:
        self._discover()
        return self._zone_count

    def _pairings(self) -> list[Pairing]:
        return [Pairing(self._events, rule, self._last_time) for rule in self._rules]

    def _discover(self) -> list[Row]:
        """One pass that finds every track and site, and the ends that have no begin."""
        with self._lock:
            if self._losses is None:
                losses, count = [], 0
                for rule, pairing in zip(self._rules, self._pairings(), strict=True):
                    count += sum(map(len, pairing.loose() if rule.is_keyed else pairing.nested()))
                    if pairing.unmatched_ends:
                        reason = f"these {rule.description} have no begin, and make no zone"
                        losses.append({"count": pairing.unmatched_ends, "reason": reason})
                for _ in itertools.chain(
                    self._rocprofiler.instants(), self._rocprofiler.counters()
                ):
                    pass
                self._losses, self._zone_count = losses, count
        return self._losses
