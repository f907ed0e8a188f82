"""What `tracereel record` prints before the program starts, and when it has ended."""

import os
import re
import sys
from collections import defaultdict

from tracereel._cli import overhead
from tracereel._cli.summary.answerer import MOST_CALLS, Answerer
from tracereel._cli.summary.totals import totals_lines
from tracereel._cli.terminal import say, warn
from tracereel._collector.collector import Collector
from tracereel._collector.launch.endings import Ending
from tracereel._collector.launch.recorder import Recorder
from tracereel._collector.site import Site
from tracereel._util.parallel import core_count
from tracereel._util.shell import quoted
from tracereel._util.wording import counted, duration, file_size

_MOST_STACKS = 3
_MOST_FRAMES = 4


class Summary:
    def __init__(self, command: list[str], is_quiet: bool, keeps_pid: bool) -> None:
        self._command, self._is_quiet, self._keeps_pid = command, is_quiet, keeps_pid
        self._answerer = Answerer()

    def before_the_program(self, recorder: Recorder) -> None:
        if recorder.address:
            say(f"Listening on {recorder.address}; `tracereel capture` records from there.")
        is_left_on = self._keeps_pid or recorder.server or recorder.options.last
        # On one core, it would slow the program's start down.
        if self._has_answer(recorder) and not is_left_on and core_count() > 1:
            self._answerer.start()

    def after_the_program(self, recorder: Recorder, ending: Ending) -> None:
        _warn_of_gaps(recorder, self._command)
        if self._is_quiet or recorder.is_temporary:
            return
        totals = recorder.collector.tables.zones.site_totals()
        is_too_long = sum(count for count, _, _ in totals.values()) > MOST_CALLS
        answer = None
        may_be_short = not is_too_long or bool(recorder.options.last or recorder.collector.keeper)
        # Only samples tell the time of muted functions, and they are few.
        may_be_short = may_be_short or bool(recorder.collector.tables.muted_sites)
        if self._has_answer(recorder) and recorder.collector.pool_count and may_be_short:
            answer = self._answerer.lines(recorder.path)
        _print_summary(recorder, ending, self._command, answer)

    def _has_answer(self, recorder: Recorder) -> bool:
        is_wanted = sys.stderr and not self._is_quiet and not recorder.is_temporary
        return bool(is_wanted) and os.path.isfile(recorder.path)


def _warn_of_gaps(recorder: Recorder, command: list[str]) -> None:
    tables, options = recorder.collector.tables, recorder.options
    reasons = "; ".join(sorted(tables.loss_reasons))
    if not recorder.collector.pool_count:
        warn(f"no Python process was traced: {reasons or _why_nothing_was_traced(command)}")
    elif reasons:
        amount = f"{counted(tables.lost, 'event')} lost" if tables.lost else "calls are missing"
        warn(f"{amount}: {reasons}")
    elif options.include and not (options.manual or recorder.server or tables.site_ids):
        warn("nothing that ran matches --include; give a module's name, or a path")
    if refusal := recorder.describe_sampling_refusal():
        warn(refusal)
    if recorder.collector.pool_count and (unmatched := recorder.describe_unmatched_args()):
        warn(unmatched)
    for problem in recorder.describe_keeping_problems():
        warn(problem)


def _why_nothing_was_traced(command: list[str]) -> str:
    line = " ".join(command)
    for word in line.split():
        if re.fullmatch(r"-[A-Za-z]*[SIE][A-Za-z]*", word) and "python" in line:
            return f"with {word}, Python does not run the start-up code that begins a recording"
    return (
        f"either {os.path.basename(command[0])} ran no Python, or it ran it with -S, with another"
        " environment (as env -i, sudo and tox do) or elsewhere (as docker and ssh do)"
    )


def _print_summary(
    recorder: Recorder, ending: Ending, command: list[str], answer: list[str] | None
) -> None:
    tables = recorder.collector.tables
    sites = {id_: site for site, id_ in tables.site_ids.items()}
    totals = tables.zones.site_totals()
    all_self_ns = max(1, sum(self_ns for _, _, self_ns in totals.values()))
    say()
    lines = answer or []
    if answer is None and totals:
        metadata = {"command": command, **recorder.collector.description}
        lines = totals_lines(totals, sites, metadata, tables.muted_sites)
        lines.append("Findings are left out here, so as not to keep you waiting.")
    for line in lines:
        say(line)
    if not ending["clean"]:
        say(f"The program ended abruptly: {ending['how']}.")
        _print_last_stacks(recorder.collector, sites)
        if tables.zones.unfinished and answer is None:
            say(f"  The table leaves out {counted(tables.zones.unfinished, 'unfinished call')}.")
    if tables.stalled_ns > all_self_ns / 50:
        waited = duration(tables.stalled_ns)
        warn(f"the program waited {waited} for the collector; try --compression fast")
    recorded = counted(sum(count for count, _, _ in totals.values()), "call")
    if not totals and recorder.collector.stack_sampler and recorder.session.programs_run_on:
        recorded = "stacks and samples, but no whole call,"
    # A process that listens has a new pool for each capture.
    elif recorder.collector.pool_count > 1 and not recorder.server:
        recorded += f" of {recorder.collector.pool_count:,} processes"
    kept = f", which keeps the last {recorder.options.last}" if recorder.options.last else ""
    if keeper := recorder.collector.keeper:
        kept += f"{' and' if kept else ', which keeps'} {keeper.chooser.describe_slow_ones()}"
    say(f"Recorded {recorded} into {recorder.path} ({file_size(recorder.size)}){kept}.")
    if not recorder.collector.pool_count:
        return  # There is nothing to look at, and a warning has said why.
    if recorder.overhead:
        for line in overhead.summary_lines(recorder.overhead, recorder.options.changed()):
            say(line)
    path = quoted(f"./{recorder.path}" if recorder.path.startswith("-") else recorder.path)
    if answer is None and os.path.isfile(recorder.path):
        say(f"Next: tracereel explain {path}")
    else:
        next_command = f"stats {path} --mine --tree" if ending["clean"] else f"info {path}"
        if recorder.options.allocations:
            next_command = f"stats {path} --of allocations --mine"
        say(f"Next: tracereel {next_command}")


def _print_last_stacks(collector: Collector, sites: dict[int, Site]) -> None:
    """Say where the main process's threads were, or else where the latest ones to end were."""
    stacks = [stack for stack in collector.last_stacks if stack.track["pid"] == collector.main_pid]
    threads_by_stack = defaultdict(list)
    for track, site_ids in stacks or reversed(collector.last_stacks):
        threads_by_stack[tuple(site_ids)].append(track["name"])
    for ids, (first, *others) in list(threads_by_stack.items())[:_MOST_STACKS]:
        names = [sites[id_].name or "" for id_ in ids[-_MOST_FRAMES:]]
        if len(ids) > _MOST_FRAMES:
            names.insert(0, "...")
        who = f"{first} and {len(others):,} more were" if others else f"{first} was"
        say(f"  {who} in {' > '.join(names)}")
