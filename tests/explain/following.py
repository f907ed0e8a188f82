"""What the tests of `explain` share."""

import json
import os
import subprocess
from pathlib import Path

from in_process import command

import tracereel

US, MS = 10**3, 10**6


def explain(path, *name, **options):
    with tracereel.open(path) as trace:
        return trace.explain(*name, **options).to_pylist()


def of_kind(kind, findings):
    return [finding for finding in findings if finding["kind"] == kind]


def assert_opens_with_findings(summary, explained):
    """A closing summary has three of those that `explain` printed, or all of them."""

    def headlines(text):
        blocks = (block.strip().splitlines() for block in text.strip().split("\n\n"))
        return [lines[0] for lines in blocks if lines[-1].startswith("  tracereel ")]

    shown, found = headlines(summary), headlines(explained)
    assert len(shown) == min(3, len(found)) > 0, summary
    assert shown == [headline for headline in found if headline in shown], summary


def words_of(line, shell="sh"):
    """The arguments that a real shell hands to tracereel for this line."""
    script = f"tracereel() {{ printf '%s\\0' \"$@\"; }}\n{line}"
    printed = subprocess.run([shell, "-c", script], capture_output=True, check=True).stdout
    return [os.fsdecode(word) for word in printed.split(b"\0")[:-1]]


def follow(finding, *more, shell="sh"):
    """Run a finding's command, and return what it prints."""
    name, *words = words_of(finding["command"], shell)
    return command(name, *more, *words).stdout


def follow_json(finding, **options):
    return json.loads(follow(finding, "--format", "json", **options))


def event(name, ts, dur, category="cpu_op", tid=1, pid=1):
    return {"ph": "X", "name": name, "cat": category, "pid": pid, "tid": tid, "ts": ts, "dur": dur}


def write_torch(path, events):
    """With the zone that PyTorch's profiler lays over the whole of its trace."""
    end = max(e["ts"] + e["dur"] for e in events)
    whole = event("PyTorch Profiler (0)", 0, end + 10, "Trace", "PyTorch Profiler", "Spans")
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"traceEvents": [*events, whole]}))
