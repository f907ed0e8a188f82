"""Changes what is recorded while threads call: changes_beside_threads.py CHANGE TIMES."""

import asyncio
import os
import sys
import threading
import time
import warnings
from contextlib import suppress

import tracereel
from tracereel._probe import attachment

must_stop = False
shared = tracereel.zone("shared")


def inner():
    pass


def outer():
    with shared:
        inner()
        tracereel.counter("counter", 1)


async def task():
    outer()


def calls():
    while not must_stop:
        for _ in range(50):
            outer()
        time.sleep(1e-3)  # or the trace would be huge


def tasks():
    while not must_stop:
        asyncio.run(task())
        time.sleep(1e-3)


def short_threads():
    while not must_stop:
        thread = threading.Thread(target=outer)
        thread.start()
        thread.join()
        time.sleep(1e-3)


def in_threads(function, count):
    threads = [threading.Thread(target=function) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def restart(times):
    for number in range(times):
        with tracereel.record(f"{number}.reel", tasks=True, gc=True, c_calls=bool(number % 2)):
            outer()


def race_to_start(times):
    def start_and_stop():
        with suppress(tracereel.RecordingError):
            tracereel.start(f"{threading.get_native_id()}.reel")
        tracereel.stop()

    for _ in range(times):
        in_threads(start_and_stop, 3)


def capture(times):
    """Does what the watching thread does for a client, but without waiting for one."""
    recording = tracereel.listen(0, path="run.reel", tasks=True)
    tracereel._probe._native.stop_watching()
    flag = f"{attachment.session.lasting()}/capturing"
    for _ in range(times):
        open(flag, "w").close()
        attachment._start_or_stop_capture()
        outer()
        os.unlink(flag)
        attachment._start_or_stop_capture()
    recording.stop()


def pause(times):
    def toggle():
        for _ in range(times):
            tracereel.pause()
            outer()
            tracereel.resume()
            outer()

    in_threads(toggle, 2)


def fork(times):
    def in_child():
        outer()

    def fork_and_wait():
        for _ in range(times):
            if not (pid := os.fork()):
                in_child()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0

    warnings.simplefilter("ignore", DeprecationWarning)
    in_threads(fork_and_wait, 2)


sys.setswitchinterval(1e-4)
busy = [threading.Thread(target=work, daemon=True) for work in (calls, calls, tasks, short_threads)]
for thread in busy:
    thread.start()
if sys.argv[1] == "exit":
    tracereel.start("run.reel", tasks=True)
    outer()
else:
    globals()[sys.argv[1]](int(sys.argv[2]))
    must_stop = True
    for thread in busy:
        thread.join()
