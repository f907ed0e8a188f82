"""The model's tables, worked out from the events of a trace that another tracer wrote."""

import itertools
import threading
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tracereel._columnar.nesting import nest
from tracereel._errors import UsageError
from tracereel._model.rows import Row
from tracereel._model.schemas import DEFINITION_TABLES, SCHEMAS, batch_from_rows
from tracereel.formats._shared.symbols import read_symbols
from tracereel.formats.ctf import _rules
from tracereel.formats.ctf._definitions import Definitions
from tracereel.formats.ctf._events import Events
from tracereel.formats.ctf._pairing import Rule, RulePass
from tracereel.formats.ctf._rocprofiler import Rocprofiler

_ROCPROFILER_TABLES = ("flows", "instants", "counters")


class ZoneOptions(NamedTuple):
    """What the user adds to the known rules: `--pair`, `--pair-key` and `--symbols`."""

    pairs: Sequence[Sequence[str]]
    pair_key: str | None
    symbols: list[str]


class DerivedTables:
    def __init__(self, events: Events, last_time: int, options: ZoneOptions) -> None:
        if options.symbols and not events.named(*_rules.FUNCTION_EVENTS):
            raise UsageError(f"{events.root}: symbols are for function tracing, and it has none")
        self._events, self._last_time = events, last_time
        self._definitions = Definitions(events)
        self._rocprofiler = Rocprofiler(events, self._definitions)
        self._rules = self._choose_rules(options)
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
            yield from RulePass(self._events, self._rules[0], self._last_time).nested_zones()
        elif self._rules:
            ends = dict.fromkeys(range(len(self._definitions.rows["tracks"])), self._last_time)
            passes = (RulePass(self._events, rule, self._last_time) for rule in self._rules)
            yield from nest((zones for each in passes for zones in each.unnested_zones()), ends)

    def zone_count(self) -> int:
        self._discover()
        return self._zone_count

    def _choose_rules(self, options: ZoneOptions) -> list[Rule]:
        events, definitions, key = self._events, self._definitions, options.pair_key
        rules = [_rules.user_rule(events, definitions, b, e, key) for b, e in options.pairs]
        taken = {kind for rule in rules for kind in rule.wanted}
        for rule in (
            _rules.function_rule(events, definitions, list(map(read_symbols, options.symbols))),
            _rules.callback_rule(events, definitions),
            self._rocprofiler.rule(),
        ):
            # A user's pair replaces a known rule for the same events. A keyed rule is about many
            # pairs of events, and keeps the others.
            if rule and (rule.is_keyed or not taken & rule.wanted.keys()):
                rules.append(_without(rule, taken))
        timeless = {kind.number for kind in events.present if not kind.stream.clock}
        rules = [_without(rule, timeless) for rule in rules]
        return [rule for rule in rules if rule.wanted]

    def _discover(self) -> list[Row]:
        """Find every track and site in a first pass. Returns the losses: ends with no begin."""
        with self._lock:
            if self._losses is None:
                losses, count = [], 0
                for rule in self._rules:
                    first_pass = RulePass(self._events, rule, self._last_time)
                    count += first_pass.count_zones()
                    if first_pass.unmatched_ends:
                        reason = f"these {rule.description} have no begin, and make no zone"
                        losses.append({"count": first_pass.unmatched_ends, "reason": reason})
                rocprofiler = self._rocprofiler
                for _ in itertools.chain(rocprofiler.instants(), rocprofiler.counters()):
                    pass  # They define tracks too.
                self._losses, self._zone_count = losses, count
        return self._losses


def _without(rule: Rule, kinds: Container[int]) -> Rule:
    return rule._replace(wanted={n: fields for n, fields in rule.wanted.items() if n not in kinds})
