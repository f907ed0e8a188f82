"""Threads that each wait in another way, until the program ends.

It prints a time at which all had blocked, and had been seen.
"""

import ctypes
import multiprocessing
import os
import queue
import select
import socket
import subprocess
import threading
import time

import pace

plain, unnamed, reentrant = threading.Lock(), threading.Lock(), threading.RLock()
own, condition = threading.Lock(), threading.Condition(threading.Lock())
libc, native_mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
forking = multiprocessing.get_context("fork")
shared, tasks = forking.Lock(), forking.SimpleQueue()
holding = threading.Barrier(5)


def hold():
    holding.wait()
    time.sleep(100)


def holds_plain():
    with open(os.devnull), plain:
        hold()  # inside plain


def holds_condition():
    with condition:
        hold()  # inside condition


def holds_reentrant():
    reentrant.acquire()
    hold()


def holds_native():
    libc.pthread_mutex_lock(native_mutex)
    hold()


def wants_plain():
    with plain:
        pass


def acquires_plain():
    plain.acquire()


def wants_unnamed():
    with unnamed:
        pass


def wants_reentrant():
    with reentrant:
        pass


def wants_condition():
    with condition:
        pass


def wants_native():
    libc.pthread_mutex_lock(native_mutex)


def wants_its_own():
    with own:
        own.acquire()  # inside own


def sleeps():
    time.sleep(100)


def selects_nothing():
    select.select([], [], [], 100)


def receives():
    one, _other = socket.socketpair()
    one.recv(1)


def selects_a_pipe():
    select.select([os.pipe()[0]], [], [])


def awaits_a_child():
    subprocess.Popen(["cat"], stdin=os.pipe()[0]).wait()


def awaits_an_event():
    threading.Event().wait()


def awaits_an_item():
    queue.SimpleQueue().get()


def awaits_a_thread():
    thread = threading.Thread(target=time.sleep, args=(100,), daemon=True)
    thread.start()
    thread.join()


def awaits_room():
    full = forking.Queue(1)
    full.put(1)
    full.put(2)


def awaits_a_permit():
    with (permits := forking.Semaphore(2)), permits, permits:
        pass


def awaits_a_task():
    tasks._rlock.acquire()  # as by the idle worker whose turn it is to read
    tasks.get()


def wants_shared():
    shared._semlock.acquire()
    shared._semlock._after_fork()  # It now looks as it does while another process holds it.
    with shared:
        pass


def start(*prefixes):
    for name, function in list(globals().items()):
        if name.startswith(prefixes):
            threading.Thread(target=function, name=name, daemon=True).start()


unnamed.acquire()
start("holds_")
holding.wait()
start("wants_", "acquires_", "sleeps", "selects_", "receives", "awaits_")
pace.wait_until_other_threads_block()
pace.wait_for_looks(5)
print(time.monotonic_ns(), flush=True)
os._exit(0)
