"""One process of an attachment. It has the probe, or else is sampled from outside."""

import time
from collections.abc import Callable

from tracereel._collector._pool import read_clocks
from tracereel._collector.attach.entering import Entrance
from tracereel._collector.attach.injection import CannotInject
from tracereel._collector.clock import kernel_trusts_cycles
from tracereel._collector.collector import Collector
from tracereel._collector.outside.target import Target
from tracereel._collector.process import TracedProcess
from tracereel._model.rows import ONLY_SAMPLES
from tracereel._probe.folders import new_name

_NAMING_INTERVAL_SECONDS = 1


class Visit:
    def __init__(
        self,
        target: Target,
        make_entrance: Callable[[Target], Entrance],
        collector: Collector,
        warn: Callable[[str], None],
    ) -> None:
        self.target = target
        #: What the collector has made of its probe's first pool.
        self.probed: TracedProcess | None = None
        #: Why it has no probe, once that has been said.
        self.cause = ""
        self._collector, self._warn = collector, warn
        self._sampled: TracedProcess | None = None
        self._cause_since_ns = 0
        self._named_at = 0.0
        self._entrance: Entrance | None = None
        try:
            self._entrance = make_entrance(target)
        except CannotInject as refusal:
            self.give_up(str(refusal))

    @property
    def is_pending(self) -> bool:
        """Whether nothing of it is being recorded yet, but may be soon."""
        if self.probed:  # The probe describes its process once its hook is in place.
            return not self.probed.state.description and not self.probed.is_closed
        return not self.cause

    def tend(self) -> None:
        if self._entrance:
            try:
                self._entrance.advance()
            except CannotInject as refusal:
                self.give_up(str(refusal))
            else:
                if self._entrance.is_overdue:
                    self._fall_back(self._entrance.obstacle)
        if self._sampled and time.monotonic() > self._named_at + _NAMING_INTERVAL_SECONDS:
            self._name_threads(self._sampled)

    def note_probe(self, process: TracedProcess) -> None:
        """If it has been sampled so far, this comes before the pool is first drained."""
        if self.cause:
            self._warn(f"process {self.target.pid} has let the probe in, so its calls follow")
        if self._sampled:
            self._hand_over_tracks(self._sampled, process)
        self._end_samples()
        self.probed, self._entrance = process, None

    def give_up(self, cause: str) -> None:
        self._entrance = None
        self._fall_back(cause)

    def close(self) -> None:
        self._end_samples()
        self.target.close()

    def _fall_back(self, cause: str) -> None:
        if self.cause or not self.target.runs_the_same_program():  # Its end explains any failure.
            return
        self.cause, self._cause_since_ns = cause, time.monotonic_ns()
        self._warn(self._describe_gap())
        if self._collector.stack_sampler:
            pool, ids = self.target.new_pool(read_clocks(kernel_trusts_cycles())[0])
            self._sampled = process = self._collector.add_process(new_name(), pool, ids)
            if self.probed:
                self._hand_over_tracks(self.probed, process)
            process.state.name = self.target.program_name()
            process.state.description = {"python": self.target.full_version, "hook": "none"}
            self._name_threads(process)

    def _hand_over_tracks(self, old: TracedProcess, new: TracedProcess) -> None:
        """It stays one process, with one track for each thread."""
        self._collector.pool_count -= 1
        threads = {tid: track for tid, track in old.threads.tracks_by_owner().items() if tid > 0}
        new.threads.tracks_without_stream |= old.threads.tracks_without_stream | threads

    def _describe_gap(self) -> str:
        outcome = ONLY_SAMPLES if self._collector.stack_sampler else "is not recorded"
        return f"process {self.target.pid} {outcome}, since {self.cause}"

    def _end_samples(self) -> None:
        if self.cause:
            times = {"start_ns": self._cause_since_ns, "end_ns": time.monotonic_ns()}
            # Not with `add_loss`, or the closing summary would say it again.
            self._collector.tables.add("losses", **times, reason=self._describe_gap())
        if self._sampled and self._sampled.pool:
            self._sampled.pool.mark_stopped()
        self.cause = ""

    def _name_threads(self, process: TracedProcess) -> None:
        """This also gives idle threads a track, which would otherwise be left out."""
        self._named_at = time.monotonic()
        if not process.pool or process.pool.has_stopped:
            return
        try:
            names = self.target.thread_names()
        except OSError:
            return  # The sampler tells if it may not be read any more.
        for tid, name in names.items():
            if name and (track := process.threads.track_before_events(tid))["name"] != name:
                self._collector.tables.update_track(track, name=name)
