"""Each process's account: what its budget has earned it, less what recording has cost it.

A process earns a share of the CPU time that it would take untraced. Sites are muted when its credit
runs out, and tried again while it has some to spare.
"""

import time

from tracereel._collector import procfs
from tracereel._collector._pool import Pool
from tracereel._collector.budget.loads import Loads
from tracereel._collector.budget.muter import Muter
from tracereel._collector.cost import call_cost_ns, row_cost_ns, untraced_ns
from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row

# The rest of the budget is for being sampled, and for the error in the costs.
_SPENDABLE_SHARE = 0.45
# However much context costs, calls get this much. Muting the last of them would gain little.
_LEAST_SHARE_FOR_CALLS = 0.15
# Muting goes this far below what is earned, so that the next burst does not mute more.
_AIM_SHARE = 0.7
_TRIAL_SHARE = 0.05
_LEAST_TRIAL_NS = 1_000_000
# A program whose recording never costs this much more than it has earned is recorded whole.
_MOST_CREDIT_NS = 5_000_000
_REVIEW_INTERVAL_NS = 1_000_000_000
# Most rows take one watched call, and the others take several.
_ROWS_PER_WATCHED_CALL = 0.7


class Budget:
    """A sampler for `Collector`, which adds no rows."""

    def __init__(self, tables: Tables, share: float) -> None:
        self._tables = tables
        self._share = share
        self._accounts: dict[str, _Account] = {}

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        earlier, self._accounts = self._accounts, {}
        for process in processes:
            name, pool = process.pool_name, process.pool
            if pool and pool.loads and process.state.description and not process.is_ending:
                account = earlier.get(name) or _Account(process, pool, self._tables, self._share)
                self._accounts[name] = account
                account.settle()

    def live_tracks(self) -> list[Row]:
        return []


class _Account:
    def __init__(self, process: TracedProcess, pool: Pool, tables: Tables, share: float) -> None:
        self._pool, self._state, self._share = pool, process.state, share
        self._pid = process.ids.pid if process.ids else None
        self._loads = Loads(pool)
        self._muter = Muter(self._loads, process.state.sites, tables)
        self._credit_ns: float = _MOST_CREDIT_NS
        self._settled_ns = self._reviewed_ns = process.state.start_ns
        self._cpu_ns = self._calls = self._watched_calls = 0
        # Since the last review.
        self._budget_ns = self._earned_ns = 0.0

    def settle(self) -> None:
        hook, python = self._state.description["hook"], self._state.description["python"]
        calls = self._loads.calls(len(self._state.sites))
        busy_ns, new_calls = self._take_busy_ns(), sum(calls) - self._calls
        self._calls += new_calls
        context_ns = self._take_watched_calls() * _ROWS_PER_WATCHED_CALL * row_cost_ns()
        spent_ns = new_calls * call_cost_ns(hook, python, busy_ns / max(new_calls, 1))
        budget_ns = self._share * untraced_ns(busy_ns, spent_ns + context_ns)
        earned_ns = max(
            _SPENDABLE_SHARE * budget_ns - context_ns, _LEAST_SHARE_FOR_CALLS * budget_ns
        )
        call_ns = call_cost_ns(hook, python)
        self._credit_ns = min(self._credit_ns + earned_ns - spent_ns, _MOST_CREDIT_NS)
        self._budget_ns += budget_ns
        self._earned_ns += earned_ns
        elapsed_ns = self._settled_ns - self._reviewed_ns
        if self._credit_ns < 0:
            self._muter.review(calls, elapsed_ns, _AIM_SHARE * self._earned_ns / call_ns)
            self._credit_ns = 0
        elif elapsed_ns >= _REVIEW_INTERVAL_NS and self._muter.has_reviewed:
            self._muter.review(calls, elapsed_ns, None)
            if self._credit_ns > _MOST_CREDIT_NS / 2:
                trial_ns = max(_TRIAL_SHARE * self._budget_ns, _LEAST_TRIAL_NS)
                self._muter.begin_trials(trial_ns / call_ns)
        else:
            return
        if self._muter.take_has_raised_limits():
            self._pool.announce_raised_limits()
        self._reviewed_ns, self._budget_ns, self._earned_ns = self._settled_ns, 0.0, 0.0

    def _take_watched_calls(self) -> int:
        before, self._watched_calls = self._watched_calls, self._pool.watched_calls
        return self._watched_calls - before

    def _take_busy_ns(self) -> int:
        """Its CPU time since the last call, but no more than one thread could have had."""
        before_ns, self._settled_ns = self._settled_ns, time.monotonic_ns()
        elapsed_ns = self._settled_ns - before_ns
        cpu_ns = procfs.cpu_ns(self._pid) if self._pid else None
        if cpu_ns is None:
            return elapsed_ns
        before_cpu_ns, self._cpu_ns = self._cpu_ns, cpu_ns
        return min(elapsed_ns, cpu_ns - before_cpu_ns)
