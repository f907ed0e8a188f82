"""Where a native program crashed, by the call stack that its trace has of that."""

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._model.rows import Row
from tracereel._util.wording import duration, location, shortened

_MOST_FRAMES = 4
# The frames of the signal's handler lie on top of the one that failed.
_HANDLERS = ("tracy::", "__restore_rt", "[unknown]", "???")


def with_crash(evidence: Evidence, findings: list[Finding]) -> list[Finding]:
    """The finding about the thread that crashed gains the place. If there is none, one is made."""
    crash = evidence.source.checked_metadata.crash
    if crash is None or not 0 <= crash.track < len(evidence.tracks):
        return findings
    frames = _frames(evidence, crash.stack_id)
    lines = [f"It crashed in {', called from '.join(map(_label, frames))}."] if frames else []
    for finding in findings:
        if finding.kind == "stuck" and finding.track == crash.track:
            finding.lines += lines
            return findings
    name, ran_ns = evidence.thread_name(crash.track), max(0, crash.ts_ns - evidence.origin_ns)
    cause = shortened(" ".join(crash.message.split()))
    headline = f"{shortened(name)} crashed {duration(ran_ns)} into the trace: {cause}"
    finding = Finding("stuck", name, ran_ns, [headline, *lines], evidence.commands.info())
    finding.track, finding.start_ns, finding.dur_ns = crash.track, crash.ts_ns, 0
    for site in frames[:1]:
        finding.name, finding.file, finding.line = site["name"], site["file"], site["line"]
    return [finding, *findings]


def _frames(evidence: Evidence, stack_id: int | None) -> list[Row]:
    """The innermost first."""
    sites = evidence.source.table("sites")
    for batch in evidence.source.batches("stacks"):
        if stack_id in (ids := batch["id"].to_pylist()):
            stack = batch["stack"][ids.index(stack_id)].as_py() or []
            frames = [sites.slice(site, 1).to_pylist()[0] for site in stack]
            named = [f for f in frames if f["name"] and not f["name"].startswith(_HANDLERS)]
            outer = (n for n, frame in enumerate(named) if frame["name"] == "main")
            return named[: min(_MOST_FRAMES, next(outer, len(named)) + 1)]
    return []


def _label(site: Row) -> str:
    where = location(site["file"], site["line"]) if site["line"] else ""
    return f"{shortened(site['name'])} ({where})" if where else shortened(site["name"])
