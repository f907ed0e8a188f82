"""What another tool noted on the zone that a finding is about, such as the file that it parsed."""

import itertools
import json
from collections.abc import Iterator, Sequence

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._model.columns import zone_columns
from tracereel._model.rows import Row
from tracereel._util.wording import duration, shortened

_MOST_ARGS, _MOST_EVENTS = 2, 100_000


def add_details(evidence: Evidence, findings: Sequence[Finding]) -> None:
    """All in one pass over the zones."""
    wanted = [
        (finding, finding.start_ns, finding.dur_ns)
        for finding in findings
        if finding.kind in ("slow_call", "hot_code", "stuck") and finding.track is not None
        if finding.start_ns is not None and finding.dur_ns is not None
        if finding.kind != "hot_code" or 10 * finding.dur_ns >= finding.at_stake_ns
    ]
    if not wanted:
        return
    for finding, start_ns, dur_ns in wanted:
        if finding.kind == "slow_call" and finding.track is not None:
            finding.lines += _between_events(evidence, finding.track, start_ns, start_ns + dur_ns)
    window = min(start for _, start, _ in wanted), max(start for _, start, _ in wanted) + 1
    for batch in evidence.source.batches("zones", window):
        if all(batch[name].null_count == len(batch) for name in ("name", "text", "args")):
            continue
        zones = zone_columns(batch)
        for finding, start_ns, dur_ns in wanted:
            is_it = (zones.track == finding.track) & (zones.start_ns == start_ns)
            for row in np.flatnonzero(is_it & (zones.dur_ns == dur_ns)).tolist()[-1:]:
                if details := ", ".join(_details(batch.slice(row, 1).to_pylist()[0])):
                    longest = f"The longest call, of {duration(dur_ns)},"
                    which = longest if finding.kind == "hot_code" else "That call"
                    finding.lines.append(f"{which} has {details}.")


def _between_events(evidence: Evidence, track: int, start_ns: int, end_ns: int) -> list[str]:
    """A zone of CTF, such as a ROS 2 callback, often has only raw events inside it."""
    source, tid = evidence.source, evidence.tracks[track]["tid"]
    names = [name for name, schema in source.event_schemas().items() if "vtid" in schema.names]
    events: list[tuple[int, str]] = []
    for name, batch in source.event_batches(names, (start_ns, end_ns + 1)) if names else ():
        times, tids = (batch.column(batch.schema.names.index(n)) for n in ("ts_ns", "vtid"))
        pairs = zip(times.to_pylist(), tids.to_pylist(), strict=True)
        events += [(ns, name) for ns, own in pairs if own == tid and start_ns <= ns <= end_ns]
        if len(events) > _MOST_EVENTS:
            return []
    if len({name for _, name in events}) <= 2:  # They are only those that begin and end zones.
        return []
    gaps = itertools.pairwise(sorted(events))
    (first_ns, first), (next_ns, following) = max(gaps, key=lambda gap: gap[1][0] - gap[0][0])
    between = f"between the events {shortened(first)} and {shortened(following)}"
    is_much = 3 * (next_ns - first_ns) >= end_ns - start_ns
    return [f"{duration(next_ns - first_ns)} of it passed {between}."] if is_much else []


def _details(zone: Row) -> Iterator[str]:
    for column in ("name", "text"):
        if zone[column]:
            yield f"the {column} {_in_quotes(zone[column])}"
    try:
        args = json.loads(zone["args"] or "{}")
    except (ValueError, RecursionError):
        return
    if not isinstance(args, dict):
        return
    if isinstance(args.get("data"), dict):  # Chromium's
        args = args["data"]
    # Numbers are mostly ids, and so is a text that is all digits.
    texts = [(k, v) for k, v in args.items() if isinstance(v, str) and v.strip("0123456789ABCDEF")]
    yield from (f"{shortened(key)} {_in_quotes(text)}" for key, text in texts[:_MOST_ARGS])


def _in_quotes(text: str) -> str:
    return f'"{shortened(text)}"'
