"""`main` survives an exception from outside, and then calls `after`: is_interrupted.py HOW."""

import _thread
import operator
import signal
import sys
import time
from contextlib import suppress


class Timeout(Exception):
    pass


def leaf():
    pass


def values():
    yield leaf()
    yield leaf()


def recurse(levels):
    return recurse(levels - 1) if levels else sum(1 for _ in values())


def at_entry():
    with suppress(KeyboardInterrupt):
        list(map(operator.call, [_thread.interrupt_main, leaf]))


def on_alarm(number, frame):
    raise Timeout


def timers():
    signal.signal(signal.SIGALRM, on_alarm)
    for number in range(1500):
        try:
            signal.setitimer(signal.ITIMER_REAL, 20e-6 + number * 1e-8)
            while True:
                recurse(3)
        except Timeout:
            pass


def tracer_fails(failing_event):
    def trace(frame, event, argument):
        if event == failing_event and frame.f_code is leaf.__code__:
            raise Timeout
        return trace

    for _ in range(5):
        sys.settrace(trace)
        with suppress(Timeout):
            recurse(2)
        sys.settrace(None)


def after():
    time.sleep(0.1)


def main(how):
    if how.startswith("tracer_"):
        tracer_fails(how.removeprefix("tracer_"))
    else:
        globals()[how]()
    after()


signal.signal(signal.SIGINT, signal.default_int_handler)
# A generator that is being closed can only report the exception.
sys.unraisablehook = lambda unraisable: signal.setitimer(signal.ITIMER_REAL, 1e-3)
main(sys.argv[1])
