"""Does what each line of its input names, and then prints that line."""

import ctypes
import os
import resource
import subprocess
import sys

import tracereel


def descend(levels):
    if levels > 1:
        descend(levels - 1)


def work():
    with tracereel.zone("query", text="select 1", value=4096):
        descend(300)
    tracereel.counter("queue", 3, unit="jobs")
    tracereel.message("cache is cold", level="warning")
    tracereel.frame("tick")
    tracereel.end(tracereel.begin("request"))


def fork():
    if not os.fork():
        work()
        os._exit(0)
    os.wait()


def lose_a_child():
    """It cannot make its pool."""

    def forbid_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    subprocess.run([sys.executable, "-c", "pass"], preexec_fn=forbid_files, check=True)


def hang():
    print("hang", flush=True)
    sys.stdin.readline()


def hold_the_gil():
    """Until a byte comes."""
    libc = ctypes.PyDLL(None)
    libc.write(1, b"hold_the_gil\n", 13)
    libc.read(0, ctypes.create_string_buffer(1), 1)


def die():
    os._exit(3)


print("ready", flush=True)
while command := sys.stdin.readline().strip():
    globals()[command]()
    print(command, flush=True)
