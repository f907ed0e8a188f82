"""Where the time of a PyTorch step goes, and how a slow step differs from the usual one."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tracereel._analysis.explain import episodes, steps
from tracereel._analysis.explain.coverage import Coverage
from tracereel._analysis.explain.difference import Difference
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence, rows_of
from tracereel._analysis.explain.finding import Finding, ranked
from tracereel._analysis.explain.steps import STEP_NAME, Step
from tracereel._analysis.names import names_matching
from tracereel._analysis.own_code import roles
from tracereel._model.columns import appended
from tracereel._util.wording import counted, duration

# Steps repeat the same work, so less is needed than for a call. Two say little of their spread.
_TIMES_USUAL, _TIMES_THE_OTHER = 1.25, 1.5
_MOST_NAMED, _MOST_USUAL = 3, 3
_GPU_WAITS_BELOW, _GPU_BOUND_ABOVE = 0.5, 0.85


def find(evidence: Evidence, all_steps: Sequence[Step]) -> list[Finding]:
    if not all_steps:
        return _without_steps(evidence)
    by_length = sorted(all_steps, key=lambda step: -step.dur_ns)
    usual = by_length[len(by_length) // 2]
    factor = _TIMES_THE_OTHER if len(all_steps) == 2 else _TIMES_USUAL
    # In a long run the bar rises with the steps' spread.
    spread_ns = int(np.median([abs(step.dur_ns - usual.dur_ns) for step in all_steps]))
    bar_ns = max(factor * usual.dur_ns, usual.dur_ns + 5 * spread_ns * (len(all_steps) > 4))
    slow = [step for step in by_length if step.dur_ns >= bar_ns and step is not usual]
    # The first step warms up, so another one tells more.
    slow.sort(key=lambda step: step is all_steps[0])
    steps.load(evidence, [usual, *slow[:1]])
    found = [_breakdown(evidence, usual, all_steps, is_usual=True)]
    if slow:
        found.append(_slow_step(evidence, slow[0], all_steps))
        found[-1].at_stake_ns = sum(step.dur_ns - usual.dur_ns for step in slow)
        found[-1].command = evidence.commands.explain(slow[0].name)
        if len(slow) > 1:
            least = duration(min(step.dur_ns for step in slow))
            found[-1].lines[0] += (
                f" {len(slow):,} of {len(all_steps):,} steps took {least} or more."
            )
    return found


def explain_named(evidence: Evidence, wanted: str) -> list[Finding]:
    """The slowest of the steps that the name stands for. It may stand for none."""
    if STEP_NAME not in evidence.functions.names:
        return []
    all_steps = steps.all_steps(evidence)
    pattern = STEP_NAME if wanted == STEP_NAME.removesuffix("#*") else wanted
    names = set(names_matching(pattern, [step.name for step in all_steps]))
    if not names:
        return []
    step = max((step for step in all_steps if step.name in names), key=lambda step: step.dur_ns)
    usual = _usual_ones(step, all_steps)
    steps.load(evidence, [step, *usual[:1]])
    breakdown = _breakdown(evidence, step, all_steps, is_usual=False)
    if not usual:
        return [breakdown]
    return ranked([_slow_step(evidence, step, all_steps, with_tree=True), breakdown])


def _usual_ones(slow: Step, all_steps: Sequence[Step]) -> list[Step]:
    """Those nearest to the median, if that is shorter than the slow one."""
    median_ns = sorted(step.dur_ns for step in all_steps)[(len(all_steps) - 1) // 2]
    shorter = [step for step in all_steps if step.dur_ns < slow.dur_ns and median_ns < slow.dur_ns]
    return sorted(shorter, key=lambda step: abs(step.dur_ns - median_ns))[:_MOST_USUAL]


def _breakdown(
    evidence: Evidence, step: Step, all_steps: Sequence[Step], is_usual: bool
) -> Finding:
    cpu, gpu = steps.self_times(step.cpu), steps.self_times(step.gpu)
    lines = [f"{step.name} takes {duration(step.dur_ns)}."]
    if is_usual and len(all_steps) > 1:
        lines[0] = f"{lines[0][:-1]}, and is the usual one of {len(all_steps):,} steps."
    outside_ns = step.dur_ns - step.covered_ns(step.cpu)
    if cpu:
        lines.append(f"On the CPU, the most self time is in {_largest(evidence, cpu)}.")
    if 10 * outside_ns >= step.dur_ns:
        lines.append(f"{duration(outside_ns)} is outside any operator, in Python or in waiting.")
    at_stake_ns = max(outside_ns, *cpu.values(), *gpu.values(), 0)
    if step.gpu is not None:
        lines += _gpu_lines(evidence, step)
        at_stake_ns = max(at_stake_ns, step.dur_ns - step.covered_ns(step.gpu))
    at_stake_ns = min(at_stake_ns, step.dur_ns) * (len(all_steps) if is_usual else 1)
    command = evidence.commands.stats(mine=True, within=(step.call.start_ns, step.call.end_ns))
    return _about(
        step, Finding("step", STEP_NAME if is_usual else step.name, at_stake_ns, lines, command)
    )


def _without_steps(evidence: Evidence) -> list[Finding]:
    """A program that never calls the profiler's `step` still has its GPU's share."""
    is_kernel = evidence.functions.having(*steps.ON_THE_GPU)
    if not evidence.self_ns[is_kernel].any():
        return []
    by_device: dict[int, Coverage] = {}
    devices = np.array([track["pid"] or 0 for track in evidence.tracks])
    tracks: set[int] = set()
    for zones in evidence.zones_starting_in([(evidence.start_ns, evidence.end_ns + 1)]):
        kernels = rows_of(zones, is_kernel[zones.site])
        tracks.update(np.unique(kernels.track).tolist())
        for device in np.unique(devices[kernels.track]).tolist():
            own = steps.time_ranges(kernels)[devices[kernels.track] == device]
            by_device.setdefault(device, Coverage()).add(own)
    busy_ns = max(coverage.time_ns for coverage in by_device.values())
    times = Counter({key: int(evidence.self_ns[key]) for key in np.flatnonzero(is_kernel).tolist()})
    lines = [
        _how_busy(busy_ns, evidence.end_ns - evidence.start_ns, "trace"),
        f"On the GPU, the most time is in {_largest(evidence, +times)}.",
    ]
    threads = list(dict.fromkeys(map(evidence.thread_option, sorted(tracks))))
    command = evidence.commands.stats(thread=threads)
    [(key, time_ns)] = times.most_common(1)
    return [Finding("gpu", evidence.functions.names[key], time_ns, lines, command)]


def _how_busy(busy_ns: int, whole_ns: int, whole: str) -> str:
    share, verdict = busy_ns / max(1, whole_ns), ""
    if share < _GPU_WAITS_BELOW:
        verdict = ", so it mostly waits for the CPU"
    elif share >= _GPU_BOUND_ABOVE:
        verdict = ", so it sets the pace"
    return f"The GPU is busy for {duration(busy_ns)}, {share:.0%} of the {whole}{verdict}."


def _gpu_lines(evidence: Evidence, step: Step) -> Iterator[str]:
    busy_ns = step.covered_ns(step.gpu)
    yield _how_busy(busy_ns, step.dur_ns, "step")
    if times := steps.self_times(step.gpu):
        yield f"On the GPU, the most time is in {_largest(evidence, times)}."
    start_ns, end_ns = _longest_gap(step)
    if 10 * (end_ns - start_ns) >= step.dur_ns and step.cpu is not None:
        line = f"The GPU's longest pause is {duration(end_ns - start_ns)}"
        starts, ends = steps.time_ranges(step.cpu).clip(start_ns, end_ns).T
        holding = np.flatnonzero(2 * (ends - starts) >= end_ns - start_ns)
        holding = holding[np.lexsort((step.cpu.depth[holding], step.cpu.track[holding]))]
        # Of several threads, one mostly waits for the other, whose zone is then the shorter.
        for innermost in sorted(holding.tolist(), key=step.cpu.dur_ns.__getitem__)[:1]:
            rows = holding[step.cpu.track[holding] == step.cpu.track[innermost]]
            line += (
                f", while the CPU is in {evidence.functions.path(step.cpu.site[rows].tolist(), 3)}"
            )
        yield f"{line}."


def _longest_gap(step: Step) -> tuple[int, int]:
    """The longest time of the step in which the GPU ran nothing."""
    ranges = steps.time_ranges(step.gpu)
    starts, ends = ranges[np.argsort(ranges[:, 0])].T
    gap_starts = np.maximum.accumulate(appended(step.call.start_ns, ends))
    gap_ends = appended(starts, step.call.end_ns)
    longest = int((gap_ends - gap_starts).argmax())
    return int(gap_starts[longest]), int(gap_ends[longest])


def _largest(evidence: Evidence, times: Counter[int]) -> str:
    named = times.most_common(_MOST_NAMED)
    return "; ".join(f"{evidence.functions.label(key)}, {duration(ns)}" for key, ns in named)


def _slow_step(
    evidence: Evidence, slow: Step, all_steps: Sequence[Step], with_tree: bool = False
) -> Finding:
    """It and its nearest usual one must have been loaded."""
    usual = _usual_ones(slow, all_steps)
    loaded = next(step for step in all_steps if step.cpu is not None and step is not slow)
    extra_ns = slow.dur_ns - loaded.dur_ns
    others = "the other step" if len(all_steps) == 2 else "the usual step"
    lines = [f"{slow.name} took {duration(slow.dur_ns)}, and {others} {duration(loaded.dur_ns)}."]
    if slow is all_steps[0]:
        lines[0] += " It is the first, so it may only be warming up."
    slow_episode, *usual_episodes = _cpu_episodes(evidence, [slow, *usual])
    difference = Difference(evidence.functions, slow_episode, usual_episodes)
    outside_ns = extra_ns - slow.covered_ns(slow.cpu) + loaded.covered_ns(loaded.cpu)
    if 2 * outside_ns >= extra_ns:
        amount = duration(min(outside_ns, extra_ns))
        lines.append(
            f"{amount} of the difference is outside any operator, in Python or in waiting."
        )
    else:
        lines += difference.lines() or _grown(evidence, slow, loaded, on_gpu=False)
    busy = slow.covered_ns(slow.gpu), loaded.covered_ns(loaded.gpu)
    if slow.gpu is not None:
        lines.append(f"The GPU was busy for {duration(busy[0])}, and usually {duration(busy[1])}.")
    if 4 * (busy[0] - busy[1]) >= extra_ns:
        lines += _grown(evidence, slow, loaded, on_gpu=True)
    if with_tree:
        lines += difference.tree_lines()
    within = slow.call.start_ns, slow.call.end_ns
    command = evidence.commands.stats(mine=True, tree=True, within=within)
    labels = evidence.source.checked_metadata.merged_traces
    lines += [
        f"It is of {label}." for label in labels[evidence.merged_trace_of[slow.call.track] :][:1]
    ]
    return _about(slow, Finding("slow_call", slow.name, extra_ns, lines, command))


def _grown(evidence: Evidence, slow: Step, usual: Step, on_gpu: bool) -> list[str]:
    """The kernel or operator whose own time grew most, and whether it ran longer or more often."""
    zones = [step.gpu if on_gpu else step.cpu for step in (slow, usual)]
    times = [steps.self_times(own) for own in zones]
    for key, _ in (times[0] - times[1]).most_common(1):
        count, usual_count = (int((own.site == key).sum()) for own in zones if own is not None)
        amounts = f"{duration(times[0][key])} in {counted(count, 'run')}"
        usually = f"{duration(times[1][key])} in {usual_count:,}" if usual_count else "none"
        return [f"{evidence.functions.label(key)} grew most: {amounts}, and usually {usually}."]
    return []


def _cpu_episodes(evidence: Evidence, chosen: Sequence[Step]) -> list[Episode]:
    """Their trees have all threads, since the backward pass has one of its own."""
    threads = {track["id"] for track in evidence.tracks if track["kind"] != "gpu"}
    found = [episodes.of_time_range(evidence, s.call.start_ns, s.dur_ns) for s in chosen]
    for step, episode in zip(chosen, found, strict=True):
        its = threads.intersection(np.flatnonzero(steps.tracks_of(evidence, step)).tolist())
        episode.stretches = [stretch for stretch in episode.stretches if stretch.track in its]
    episodes.build_trees(evidence, found)
    functions = evidence.functions
    for root in (episode.tree for episode in found):
        # The step's own time is mostly that of waiting for the other threads.
        for key in list(root.children):
            if functions.names[key] == STEP_NAME:
                root.children |= root.children.pop(key).children
            elif functions.category(key) == roles.WAIT:
                del root.children[key]
        root.self_ns = max(0, root.total_ns - sum(n.total_ns for n in root.children.values()))
    return found


def _about(step: Step, finding: Finding) -> Finding:
    finding.track, finding.start_ns, finding.dur_ns = step.call[:3]
    return finding
