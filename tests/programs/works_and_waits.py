import os
import threading
import time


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


spin()
nap()
if not os.fork():
    child_nap()
    os._exit(0)
thread = threading.Thread(target=thread_nap)
thread.start()
thread.join()
os.wait()
