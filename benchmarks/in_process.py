"""Times that are taken inside one process. `recording.py` runs this and reads its JSON."""

import cProfile
import gc
import json
import sys
import time
from contextlib import contextmanager, nullcontext

from viztracer import VizTracer
from workloads import WORKLOADS

import tracereel


@contextmanager
def viztracer():
    tracer = VizTracer(ignore_c_function=True, verbose=0, register_global=False)
    tracer.start()
    yield tracer
    tracer.stop()
    tracer.clear()


def timed(function):
    gc.collect()
    start = time.perf_counter_ns()
    function()
    return time.perf_counter_ns() - start


def per_call(output, name, size, rounds, repeats):
    """The best time of the workload alone under each tool. Starting and saving are left out."""
    run = WORKLOADS[name](int(size))
    tools = {
        "bare": nullcontext,
        "tracereel": lambda: tracereel.record(output),
        "viztracer": viztracer,
        "cprofile": lambda: cProfile.Profile(builtins=False),
    }
    run()
    times = {tool: [] for tool in tools}
    for _ in range(int(rounds)):
        for tool, make in tools.items():
            with make():
                run()  # Lets the interpreter specialise under this hook, and fills the buffers.
                times[tool] += [timed(run) for _ in range(int(repeats))]
    return {tool: min(values) for tool, values in times.items()}


def on_request(output, name, size):
    """For each line of input, the time of one recorded run."""
    run = WORKLOADS[name](int(size))
    with tracereel.record(output):
        for _ in sys.stdin:
            print(timed(run), flush=True)


def zones(output, extension_folder, rounds):
    """Nanoseconds for one `with` statement of each kind, less the empty loop."""
    sys.path.insert(0, extension_folder)
    from empty_manager import Empty

    count = 200_000
    repeat = range(count)

    def empty_loop():
        for _ in repeat:
            pass

    def reusing(manager):
        for _ in repeat:
            with manager:
                pass

    def fresh_zone():
        for _ in repeat:
            with tracereel.zone("x"):
                pass

    def log_event(tracer):
        for _ in repeat:
            with tracer.log_event("x"):
                pass

    times = {}

    def measure(name, function):
        times.setdefault(name, []).append(timed(function))

    for _ in range(int(rounds)):
        measure("loop", empty_loop)
        measure("idle", fresh_zone)
        with tracereel.record(output):
            for _ in range(3):
                measure("empty", lambda: reusing(Empty()))
                measure("reused", lambda: reusing(tracereel.zone("x")))
                measure("fresh", fresh_zone)
        with viztracer() as tracer:
            measure("log_event", lambda tracer=tracer: log_event(tracer))
    loop = min(times.pop("loop"))
    return {name: (min(values) - loop) / count for name, values in times.items()}


if __name__ == "__main__":
    measures = {"per_call": per_call, "on_request": on_request, "zones": zones}
    print(json.dumps(measures[sys.argv[1]](*sys.argv[2:])))
