"""The steps of PyTorch's profiler, and what the CPU and the GPU did in each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracereel._analysis.explain.context import covered_ns
from tracereel._analysis.explain.evidence import Call, Evidence, rows_of
from tracereel._analysis.own_code import roles
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns

STEP_NAME = "ProfilerStep#*"
_AUTOGRAD = "autograd::engine::"
#: The categories of the GPU's work. The last three are those of PyTorch 1.
ON_THE_GPU = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")


@dataclass(eq=False)
class Step:
    #: With its number.
    name: str
    call: Call
    #: What began on any track while it lasted, but for overlays and waits. `load` fills it in.
    cpu: ZoneColumns | None = None
    #: What ran on the GPU meanwhile, cut to the step. With several GPUs, the busiest.
    gpu: ZoneColumns | None = None

    @property
    def dur_ns(self) -> int:
        return self.call.dur_ns

    def covered_ns(self, zones: ZoneColumns | None) -> int:
        return covered_ns(time_ranges(zones), self.call.start_ns, self.call.end_ns)


def all_steps(evidence: Evidence) -> list[Step]:
    """In order. The profiler begins one more step just before it stops, which is left out."""
    functions = evidence.functions
    if STEP_NAME not in functions.names or evidence.is_recording:
        return []
    is_step = np.array([name == STEP_NAME for name in functions.names], np.bool_)
    names = evidence.source.table("sites")["name"]
    steps, last_work_ns = [], evidence.start_ns
    is_work = functions.having("cpu_op", "Operator") & ~is_step
    is_on_cpu = np.array([track["kind"] != "gpu" for track in evidence.tracks], np.bool_)
    for zones in evidence.stored_zones():
        keys = functions.key_of_site.take(zones.site)
        last_work_ns = int(zones.start_ns[is_work[keys]].max(initial=last_work_ns))
        is_whole = is_step[keys] & is_on_cpu[zones.track] & (zones.finished != 0)
        for row in np.flatnonzero(is_whole).tolist():
            numbers = zones.track, zones.start_ns, zones.dur_ns, zones.depth
            call = Call(*(int(column[row]) for column in numbers))
            if call.start_ns not in evidence.cuts and call.end_ns not in evidence.cuts:
                steps.append(Step(names[int(zones.site[row])].as_py(), call))
    steps.sort(key=lambda step: step.call.start_ns)
    if len(steps) > 1 and steps[-1].call.start_ns > last_work_ns:
        is_brief = 4 * steps[-1].dur_ns < min(step.dur_ns for step in steps[:-1])
        del steps[len(steps) - is_brief :]
    return steps


def tracks_of(evidence: Evidence, step: Step) -> NumpyArray:
    """For each track, whether it is of the step's rank. A merged trace has several."""
    return np.asarray(evidence.merged_trace_of == evidence.merged_trace_of[step.call.track])


def load(evidence: Evidence, steps: Sequence[Step]) -> None:
    """All in one pass over the zones."""
    functions = evidence.functions
    is_kernel = functions.having(*ON_THE_GPU)
    is_on_cpu = ~is_kernel & ~functions.having(roles.WAIT, roles.IDLE, roles.OUTSIDE)
    is_on_cpu &= np.array([name != STEP_NAME for name in functions.names], np.bool_)
    is_autograd = np.array([name.startswith(_AUTOGRAD) for name in functions.names], np.bool_)
    pieces: dict[Step, list[ZoneColumns]] = {step: [] for step in steps}
    for zones in evidence.zones_starting_in([(evidence.start_ns, evidence.end_ns + 1)]):
        for step, kept in pieces.items():
            start_ns, end_ns = step.call.start_ns, step.call.end_ns
            # A kernel of the step before may still be running.
            reach = np.where(is_kernel[zones.site], zones.start_ns + zones.dur_ns, zones.start_ns)
            is_its = tracks_of(evidence, step)[zones.track]
            kept.append(rows_of(zones, is_its & (reach >= start_ns) & (zones.start_ns < end_ns)))
    for step, kept in pieces.items():
        columns = [np.concatenate(column) for column in zip(*(z[1:] for z in kept), strict=True)]
        zones = ZoneColumns(len(columns[0]), *columns)
        # A Python function's zone may begin in one step and end in the next.
        outlasts = zones.start_ns + zones.dur_ns > step.call.end_ns + step.dur_ns // 10
        step.cpu = rows_of(zones, is_on_cpu[zones.site] & ~outlasts)
        _leave_out_waiting_for_autograd(step.cpu, step.call.track, is_autograd)
        step.gpu = _busiest_gpu(evidence, step, rows_of(zones, is_kernel[zones.site]))


def self_times(zones: ZoneColumns | None) -> Counter[int]:
    """By key."""
    if zones is None:
        return Counter()
    times = np.bincount(zones.site, zones.self_ns)
    return Counter({key: int(times[key]) for key in np.flatnonzero(times).tolist()})


def time_ranges(zones: ZoneColumns | None) -> NumpyArray:
    if zones is None:
        return np.zeros((0, 2), np.int64)
    return np.column_stack([zones.start_ns, zones.start_ns + zones.dur_ns])


def _leave_out_waiting_for_autograd(
    zones: ZoneColumns, track: int, is_autograd: NumpyArray
) -> None:
    """With a GPU, the backward pass has a thread of its own, and the step's thread only waits."""
    ranges = time_ranges(zones)
    backward = ranges[is_autograd[zones.site] & (zones.track != track)]
    if len(backward):
        is_near = (ranges[:, 0] < backward[:, 1].max()) & (ranges[:, 1] > backward[:, 0].min())
        rows = np.flatnonzero(is_near & (zones.track == track) & (zones.self_ns > 0))
        for row in rows.tolist():
            start_ns, end_ns = ranges[row].tolist()
            inside = backward[(backward[:, 0] >= start_ns) & (backward[:, 1] <= end_ns)]
            if len(inside):
                waited_ns = inside[:, 1].max() - inside[:, 0].min()
                zones.self_ns[row] -= waited_ns if waited_ns <= zones.self_ns[row] else 0


def _busiest_gpu(evidence: Evidence, step: Step, kernels: ZoneColumns) -> ZoneColumns | None:
    if not evidence.numbers["count"][evidence.functions.having(*ON_THE_GPU)].any():
        return None
    starts, ends = time_ranges(kernels).clip(step.call.start_ns, step.call.end_ns).T
    kernels = kernels._replace(start_ns=starts, dur_ns=ends - starts, self_ns=ends - starts)
    devices = np.array([track["pid"] or 0 for track in evidence.tracks])[kernels.track]
    by_device = (rows_of(kernels, devices == device) for device in np.unique(devices))
    return max(by_device, key=step.covered_ns, default=kernels)
