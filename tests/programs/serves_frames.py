"""Runs frames of about 5 ms until its input ends. With options, it listens by itself."""

import ast
import os
import select
import sys
import time

import tracereel


def draw():
    time.sleep(0.005)


def run_frame():
    with tracereel.zone("frame"):
        with tracereel.zone("update"):
            tracereel.counter("entities", 7)
        with tracereel.zone("render"):
            draw()


def run():
    while not select.select([sys.stdin], [], [], 0)[0]:
        run_frame()


listener = tracereel.listen(0, **ast.literal_eval(sys.argv[1])) if sys.argv[1:] else None
run_frame()
if os.environ.get("WITH_CHILD") and not os.fork():
    tracereel.set_thread_name("child")
    run()
    os._exit(0)
print(listener.address if listener else "ready", flush=True)
run()
if listener:
    listener.stop()
print("unharmed")
