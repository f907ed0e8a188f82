"""A slow episode beside its usual ones, as a finding."""

import functools
import statistics

from tracereel._analysis.explain.activities import activity_line
from tracereel._analysis.explain.difference import Difference, Step
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.sampling.hot_lines import HotLines, of_episode
from tracereel._analysis.explain.subjects import Subject
from tracereel._model.rows import KEPT_OF_A_LONG_ONE_NS, Row
from tracereel._util.wording import duration, shortened

# The last words of functions that a request passes through on its way to its handler.
_ON_THE_WAY = ("__call__", "dispatch", "middleware", "wrapper", "wrapped", "inner")


class Comparison:
    """The episodes' trees must have been built."""

    def __init__(self, evidence: Evidence, subject: Subject, slow: Episode) -> None:
        self._evidence, self.subject, self.slow = evidence, subject, slow
        self.usual = usual_ones(subject, slow)
        self.difference = Difference(evidence.functions, slow, self.usual, subject.key)
        self.extra_ns = slow.dur_ns - subject.median_ns if self.usual else slow.dur_ns

    def finding(self, at_stake_ns: int, remark: str, command: str) -> Finding:
        """`remark` is added to the first sentence."""
        activity = activity_line(self._evidence, self.slow, self.usual, self.extra_ns)
        path = self.difference.lines(is_brief=activity is not None)
        if not self._evidence.is_recording and self._is_all_its_own():
            path = ["No zone inside it holds the difference."]
        lines = [f"{self._headline()} {remark}".strip(), activity, *(path or self._in_libraries())]
        hot = self.hot_lines
        lines += hot.beside(self._evidence, activity)
        kept_ns = self._evidence.kept_ns(self.slow.start_ns, self.slow.dur_ns)
        if self.slow.dur_ns > KEPT_OF_A_LONG_ONE_NS and 100 * kept_ns < 99 * self.slow.dur_ns:
            lines.append(
                f"Only {duration(kept_ns)} of it were kept, and counts are of those alone."
            )
        finding = Finding(
            kind="slow_call",
            at_stake_ns=at_stake_ns,
            lines=[line for line in (*lines, *self.slow.remarks) if line],
            command=command,
            track=self.slow.track,
            start_ns=self.slow.start_ns,
            dur_ns=self.slow.dur_ns,
            accounts_for=frozenset(self.difference.keys),
            **self._place(),
        )
        hot.place(self._evidence, finding)
        return finding

    @functools.cached_property
    def hot_lines(self) -> HotLines:
        return of_episode(self._evidence, self.slow, self.usual, self.extra_ns)

    def _is_all_its_own(self) -> bool:
        difference = self.difference
        is_alone = bool(self.usual) and difference.keys == [self.subject.key]
        return is_alone and difference.is_mostly_self_time

    def _headline(self) -> str:
        evidence, subject, slow = self._evidence, self.subject, self.slow
        took, usually = duration(slow.dur_ns), duration(subject.median_ns)
        key = self._key()
        if subject.noun == "request" and (handler := self._handler()):
            took, usually = duration(handler.slow.total_ns), duration(self._usual_ns(handler))
        name = shortened(subject.name) if key is None else evidence.functions.label(key)
        when = f", {duration(slow.start_ns - evidence.origin_ns)} into the trace"
        if slow.request is not None:
            when = f" for {evidence.context.text_of(slow.request)}"
        elif slow.track is not None:
            request = evidence.context.request_text(slow.track, slow.start_ns, slow.end_ns)
            when = f" for {request}" if request else when
        if not self.usual:
            return f"{name} took {took}{when}."
        return f"{name} usually takes {usually}, but took {took}{when}."

    def _usual_ns(self, handler: Step) -> int:
        """The few ordinary requests that `--keep-slow` kept may all be off the true median."""
        evidence, subject = self._evidence, self.subject
        if not evidence.keeps_slow or not self.usual:
            return handler.usual_ns
        if evidence.numbers["count"][handler.key] == subject.count:
            return int(evidence.numbers["p50_ns"][handler.key])
        examples_ns = statistics.median(usual.dur_ns for usual in self.usual)
        return int(handler.usual_ns * subject.median_ns / max(1, examples_ns))

    def _place(self) -> Row:
        key = self._key()
        return {"name": self.subject.name} if key is None else self._evidence.functions.place(key)

    def _key(self) -> int | None:
        if self.subject.noun != "request":
            return self.subject.key
        return handler.key if (handler := self._handler()) else None

    def _handler(self) -> Step | None:
        """A request's outermost own function that is no middleware, if it has the difference."""
        functions, step = self._evidence.functions, self.difference.root
        while inner := [child for child in step.children() if child.key >= 0]:
            step = max(inner, key=lambda child: child.slow.total_ns)
            is_on_the_way = functions.name(step.key).lower().endswith(_ON_THE_WAY)
            if functions.is_own(step.key) and not is_on_the_way:
                is_comparable = (step.usual_count or not self.usual) and not step.is_muted
                return step if is_comparable and 2 * step.extra_ns >= self.extra_ns else None
        return None

    def _in_libraries(self) -> list[str]:
        """Where the time is, if no own code ran: the innermost long call that holds half of it."""
        evidence, slow = self._evidence, self.slow
        tracks = {stretch.track for stretch in slow.stretches}
        inside = [
            zone
            for zone in evidence.stored_long_zones.zones
            if zone.track in tracks and slow.start_ns <= zone.start_ns <= zone.end_ns <= slow.end_ns
            if 2 * zone.dur_ns >= self.extra_ns
        ]
        if slow.request is None:
            return []
        if not inside:
            return (
                ["The difference is not in the own code that is seen here."] if self.usual else []
            )
        zone = min(inside, key=lambda zone: zone.dur_ns)
        name = evidence.functions.name(int(evidence.functions.key_of_site[zone.site]))
        about = "About " if zone.is_estimated else ""
        return [f"{about}{duration(zone.dur_ns)} of it is outside own code, in {name}."]


def usual_ones(subject: Subject, slow: Episode) -> list[Episode]:
    return [usual for usual in slow.usual or subject.usual if usual.dur_ns < slow.dur_ns]
