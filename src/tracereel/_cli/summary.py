"""What `tracereel record` prints when the program has ended."""

import heapq
import shlex
from typing import Any

from tracereel._cli.terminal import counted, duration, file_size, location, say, table_lines, warn
from tracereel._collector.recorder import Recorder

_HOTTEST = 10
_STACKS = 3
_FRAMES = 4


def print_summary(recorder: Recorder, ending: dict[str, Any]) -> None:
    tables = recorder.collector.tables
    sites = {id_: site for site, id_ in tables.site_ids.items()}
    totals = tables.zones.site_totals()
    all_self_ns = max(1, sum(self_ns for _, _, self_ns in totals.values()))
    rows = []
    for id_ in heapq.nlargest(_HOTTEST, totals, key=lambda id_: totals[id_][2]):
        (count, total_ns, self_ns), (name, _, file, line, *_) = totals[id_], sites[id_]
        times = (duration(self_ns), f"{self_ns / all_self_ns:.1%}", duration(total_ns))
        rows.append((*times, f"{count:,}", name or "", location(file, line)))
    say()
    if rows:
        header = ("self", "share", "total", "calls", "name", "where")
        for text in table_lines(header, rows, [True] * 4 + [False] * 2):
            say(text)
        say()

    if not ending["clean"]:
        say(f"The program ended abruptly: {ending['how']}.")
        for thread, stack in recorder.collector.last_stacks[:_STACKS]:
            names = [sites[id_][0] or "" for id_ in stack[-_FRAMES:]]
            say(f"  {thread} was in {'... > ' * (len(stack) > _FRAMES)}{' > '.join(names)}")
    if tables.loss_reasons:
        amount = f"{counted(tables.lost, 'event')} lost" if tables.lost else "calls are missing"
        warn(f"{amount}: {'; '.join(sorted(tables.loss_reasons))}")
    if tables.stalled_ns > all_self_ns / 50:
        waited = duration(tables.stalled_ns)
        warn(f"the program waited {waited} for the collector; try --compression fast")
    calls = sum(count for count, _, _ in totals.values())
    say(f"Recorded {counted(calls, 'call')} into {recorder.path} ({file_size(recorder.size)}).")
    path = shlex.quote(f"./{recorder.path}" if recorder.path.startswith("-") else recorder.path)
    say(
        f"Next: tracereel stats {path} --tree"
        if ending["clean"]
        else f"Next: tracereel info {path}"
    )
