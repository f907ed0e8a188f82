"""Listens with the options in argv, and has threads that wait in known calls. Prints its address.

Then it runs each line of stdin as an expression, and prints the value as JSON.
"""

import gc
import json
import os
import sys
import threading
import time
import weakref

import tracereel

gates, arrived, done = {}, threading.Semaphore(0), threading.Semaphore(0)
#: For each way to end: the times just before it and just after it.
times = {}
kept = []


class Local:
    pass


def step():
    pass


def returns(gate):
    local = Local()
    kept.append(weakref.ref(local))
    arrived.release()
    gate.acquire()
    step()
    times["returns"] = [time.monotonic_ns()]


def raises(gate, name):
    arrived.release()
    gate.acquire()
    times[name] = [time.monotonic_ns()]
    raise KeyError


def yields(gate):
    arrived.release()
    gate.acquire()
    times["yields"] = [time.monotonic_ns()]
    yield
    step()


def run(name, gate):
    """It makes no call for a while after the end, so an end may only be found much later."""
    if name == "returns":
        returns(gate)
    elif name == "yields":
        next(generator := yields(gate))
    else:
        try:
            raises(gate, name)
        except KeyError as error:
            if name == "keeps":
                kept.append(error)
    times[name].append(time.monotonic_ns())
    time.sleep(0.02)
    if name == "yields":
        for _ in generator:
            pass
    step()
    times[name].append(time.monotonic_ns())
    done.release()
    gate.acquire()


def descend(depth, gate):
    if depth > 1:
        descend(depth - 1, gate)
    else:
        arrived.release()
        gate.acquire()


def park(name, function, *arguments):
    gate = gates[name] = threading.Lock()
    gate.acquire()
    thread = threading.Thread(target=function, args=(*arguments, gate), name=name, daemon=True)
    thread.start()
    arrived.acquire()
    while sys._current_frames()[thread.ident].f_code.co_filename != __file__:
        time.sleep(0.001)  # It is still in `release`.
    return thread.native_id


def park_all():
    tids = {name: park(name, run, name) for name in ("returns", "raises", "keeps", "yields")}
    return tids | {"stuck": park("stuck", descend, 3)}


def let_go():
    for name in ("returns", "raises", "keeps", "yields"):
        gates[name].release()
        done.acquire()
    return times


def traces_of_a_capture():
    return sum(type(one).__name__ == "EndNotice" for one in gc.get_objects())


def fork():
    if not (pid := os.fork()):
        step()
        os._exit(traces_of_a_capture())
    return os.waitpid(pid, 0)[1]


def serve():
    print(tracereel.listen(0, **json.loads(sys.argv[1])).address, flush=True)
    while line := sys.stdin.buffer.readline():
        os.write(1, f"{json.dumps(eval(line))}\n".encode())


sys.setrecursionlimit(5000)
serve()
