"""Runs frames of about 5 ms until its input ends. With options, it listens by itself.

It logs each frame with a letter in the file `frames`: r if its calls were recorded, c if they were
those of the child, and i if it was idle.
"""

import ast
import os
import select
import sys
import time

import tracereel
from tracereel._probe import hooks


def draw():
    time.sleep(0.005)


def run_frame():
    with tracereel.zone("frame"):
        with tracereel.zone("update"):
            tracereel.counter("entities", 7)
        with tracereel.zone("render"):
            draw()


def run(letter):
    log = os.open("frames", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    while not select.select([sys.stdin], [], [], 0)[0]:
        is_recorded = hooks.is_installed()
        run_frame()
        os.write(log, letter if is_recorded else b"i")


listener = tracereel.listen(0, **ast.literal_eval(sys.argv[1])) if sys.argv[1:] else None
run_frame()
if os.environ.get("WITH_CHILD") and not os.fork():
    tracereel.set_thread_name("child")
    run(b"c")
    os._exit(0)
print(listener.address if listener else "ready", flush=True)
run(b"r")
if listener:
    listener.stop()
print("unharmed")
