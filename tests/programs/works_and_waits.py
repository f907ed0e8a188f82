import os
import threading
import time

from rounds import wait_for_rounds


def spin():
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        pass


def nap():
    for _ in range(10):
        time.sleep(0.03)


def thread_nap():
    time.sleep(0.2)


def child_nap():
    time.sleep(0.2)


def once_it_is_known(function):
    """The collector can ask /proc about a thread only while that lives."""
    wait_for_rounds()
    function()


once_it_is_known(spin)
nap()
if not os.fork():
    once_it_is_known(child_nap)
    os._exit(0)
thread = threading.Thread(target=once_it_is_known, args=[thread_nap])
thread.start()
thread.join()
os.wait()
