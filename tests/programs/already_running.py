"""Does what each line of its input says, and prints the result. It knows nothing of tracereel."""

import ctypes
import gc
import json
import os
import select
import sys
import threading
import time
import traceback

first_lock, second_lock = threading.Lock(), threading.Lock()


def leaf():
    pass


def work(count):
    for _ in range(count):
        leaf()


def take_both(one, other, barrier):
    with one:
        barrier.wait()
        with other:
            pass


def start(function, name, *arguments):
    thread = threading.Thread(target=function, name=name, args=arguments, daemon=True)
    thread.start()
    return thread


def deadlock():
    barrier = threading.Barrier(2)
    start(take_both, "transfer", first_lock, second_lock, barrier)
    start(take_both, "audit", second_lock, first_lock, barrier)


def stacks():
    """By thread, as Python itself tells them: innermost first."""
    frames = sys._current_frames()
    return {
        thread.name: [
            {"name": frame.f_code.co_qualname, "file": frame.f_code.co_filename, "line": line}
            for frame, line in traceback.walk_stack(frames[thread.ident])
        ]
        for thread in threading.enumerate()
    }


def hold_the_gil():
    """Until a byte of input comes."""
    print("null", flush=True)
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)


def starve_waiters():
    """As a busy event loop does, it releases the GIL often and for no time. Until input comes."""
    print("null", flush=True)
    while not select.select([0], [], [], 0)[0]:
        work(3000)


def list_libraries():
    """As threadpoolctl does."""
    callback = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: time.sleep(0.001) or 0)
    ctypes.CDLL(None).dl_iterate_phdr(callback, None)


def hooks():
    allocator = (ctypes.c_void_p * 5)()
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    interpreter = ctypes.pythonapi.PyInterpreterState_Get
    evaluator = ctypes.pythonapi._PyInterpreterState_GetEvalFrameFunc
    interpreter.restype = evaluator.restype = ctypes.c_void_p
    tools = map(sys.monitoring.get_tool, range(6)) if hasattr(sys, "monitoring") else ()
    return {
        "evaluator": evaluator(ctypes.c_void_p(interpreter())),
        "allocator": list(allocator),
        "malloc": ctypes.cast(ctypes.CDLL("libc.so.6").malloc, ctypes.c_void_p).value,
        "profile": repr(sys.getprofile()),
        "tools": list(tools),
        "gc": len(gc.callbacks),
        "interval": sys.getswitchinterval(),
        "modules": [name for name in sys.modules if name.startswith("tracereel")],
        "path": sys.path,
        "environment": dict(os.environ),
    }


def fork(count):
    """A child that does this much work for each byte in a pipe, and then writes one back."""
    global orders, reports
    its_orders, orders = os.pipe()
    reports, its_reports = os.pipe()
    if pid := os.fork():
        return pid
    os.close(orders)
    while os.read(its_orders, 1):
        work(count)
        os.write(its_reports, b"!")
    os._exit(0)


def fork_until_input():
    """Returns in how many different states its children were, once they had started."""
    print("null", flush=True)
    states = set()
    while not select.select([0], [], [], 0)[0]:
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            state = hooks(), gc.isenabled(), len(os.listdir("/proc/self/fd"))
            os.write(writing, b"%d" % hash(repr(state)))
            os._exit(0)
        os.waitpid(pid, 0)
        states.add(os.read(reading, 100))
        os.close(reading)
        os.close(writing)
    return len(states)


class Garbage:
    """Only a collection frees it."""

    finalized_by = ()

    def __init__(self):
        self.cycle = self

    def __del__(self):
        Garbage.finalized_by += (threading.get_native_id(),)


def order_child():
    os.write(orders, b"!")
    os.read(reports, 1)


def main():
    print(os.getpid(), flush=True)
    while line := sys.stdin.readline():
        print(json.dumps(eval(line), default=repr), flush=True)


main()
