"""What `tracereel record` prints when the program has ended."""

import heapq
import os
import re
import shlex
from collections import defaultdict
from typing import Any

from tracereel._cli.terminal import (
    counted,
    duration,
    file_size,
    location,
    say,
    shortened,
    table_lines,
    warn,
)
from tracereel._collector.launch.recorder import Recorder

_HOTTEST = 10
_STACKS = 3
_FRAMES = 4


def warn_of_gaps(recorder: Recorder, command: list[str]) -> None:
    tables = recorder.collector.tables
    reasons = "; ".join(sorted(tables.loss_reasons))
    if not recorder.collector.process_count:
        warn(f"no Python process was traced: {reasons or _likely_cause(command)}")
    elif reasons:
        amount = f"{counted(tables.lost, 'event')} lost" if tables.lost else "calls are missing"
        warn(f"{amount}: {reasons}")
    elif recorder.options.include and not (
        recorder.options.manual or recorder.server or tables.site_ids
    ):
        warn("nothing that ran matches --include; give a module's name, or a path")


def _likely_cause(command: list[str]) -> str:
    words = " ".join(command).split()
    for word in words:
        if re.fullmatch(r"-[A-Za-z]*[SIE][A-Za-z]*", word) and "python" in " ".join(words):
            return f"with {word}, Python does not run the start-up code that begins a recording"
    return (
        f"either {os.path.basename(command[0])} ran no Python, or it ran it with -S, with another"
        " environment (as env -i, sudo and tox do) or elsewhere (as docker and ssh do)"
    )


def print_summary(recorder: Recorder, ending: dict[str, Any]) -> None:
    tables = recorder.collector.tables
    sites = {id_: site for site, id_ in tables.site_ids.items()}
    totals = tables.zones.site_totals()
    all_self_ns = max(1, sum(self_ns for _, _, self_ns in totals.values()))
    rows = []
    for id_ in heapq.nlargest(_HOTTEST, totals, key=lambda id_: totals[id_][2]):
        (count, total_ns, self_ns), (name, _, file, line, *_) = totals[id_], sites[id_]
        times = (duration(self_ns), f"{self_ns / all_self_ns:.1%}", duration(total_ns))
        rows.append((*times, f"{count:,}", shortened(name or ""), location(file, line)))
    say()
    if rows:
        header = ("self", "share", "total", "count", "name", "where")
        for text in table_lines(header, rows, [True] * 4 + [False] * 2):
            say(text)
        say()

    if not ending["clean"]:
        say(f"The program ended abruptly: {ending['how']}.")
        collector = recorder.collector
        stacks = [s for s in collector.last_stacks if s.track["pid"] == collector.main_pid]
        alike = defaultdict(list)
        for track, stack in stacks or list(collector.last_stacks)[::-1]:
            alike[tuple(stack)].append(track["name"])
        for ids, (first, *others) in list(alike.items())[:_STACKS]:
            names = ["..."] * (len(ids) > _FRAMES) + [sites[n][0] or "" for n in ids[-_FRAMES:]]
            who = f"{first} and {len(others):,} more were" if others else f"{first} was"
            say(f"  {who} in {' > '.join(names)}")
        if tables.zones.unfinished:
            say(f"  The table leaves out {counted(tables.zones.unfinished, 'unfinished call')}.")
    if tables.stalled_ns > all_self_ns / 50:
        waited = duration(tables.stalled_ns)
        warn(f"the program waited {waited} for the collector; try --compression fast")
    calls = sum(count for count, _, _ in totals.values())
    processes = 0 if recorder.server else recorder.collector.process_count  # which counts pools
    recorded = counted(calls, "call") + (f" of {processes:,} processes" if processes > 1 else "")
    kept = f", which keeps the last {recorder.options.last}" if recorder.options.last else ""
    say(f"Recorded {recorded} into {recorder.path} ({file_size(recorder.size)}){kept}.")
    path = shlex.quote(f"./{recorder.path}" if recorder.path.startswith("-") else recorder.path)
    say(
        f"Next: tracereel stats {path} --tree"
        if ending["clean"]
        else f"Next: tracereel info {path}"
    )
