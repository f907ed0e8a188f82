"""Has another thread take in its calls after it has recorded some, as a busy program may when a
capture begins. The options are in argv."""

import _thread
import json
import sys

import tracereel
from tracereel._probe import _native


def step():
    pass


def take_in(done):
    _native.take_in_running_calls()
    done.release()


def inner():
    step()
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(take_in, (done,))
    done.acquire()
    step()


def outer():
    with tracereel.zone("marked"):
        inner()
    step()


with tracereel.record("run.reel", **json.loads(sys.argv[1])):
    outer()
