"""Has threads that are healthy or stuck, as argv says. It prints its address once they are so."""

import http.client
import queue
import select
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import tracereel

first, second = threading.Lock(), threading.Lock()
arrived, both_hold = threading.Semaphore(0), threading.Barrier(2)


def transfer():
    with first:
        both_hold.wait()
        arrived.release()
        with second:
            pass


def audit():
    with second:
        both_hold.wait()
        arrived.release()
        with first:
            pass


def consume():
    arrived.release()
    queue.Queue().get()


def beat():
    pass


def heartbeat():
    arrived.release()
    while True:
        beat()
        time.sleep(0.1)


def parked():
    arrived.release()
    time.sleep(1000)


def fetch():
    server = socket.create_server(("127.0.0.1", 0))
    connection = http.client.HTTPConnection(*server.getsockname())
    connection.request("GET", "/")
    arrived.release()
    connection.getresponse()


def selects():
    one, _other = socket.socketpair()
    arrived.release()
    select.select([one], [], [])


def consume_simply():
    arrived.release()
    queue.SimpleQueue().get()


def crunch():
    arrived.release()
    number = 0
    while True:
        number = (number * 31 + 7) % 1_000_003


pool = ThreadPoolExecutor(3)
for name in sys.argv[1:]:
    if name == "idle_pool":
        pool.submit(arrived.release).result()
    elif name == "parked_job":
        pool.submit(parked)
    elif name == "consuming_job":
        pool.submit(consume_simply)
    else:
        threading.Thread(target=globals()[name], name=name, daemon=True).start()
for _ in sys.argv[1:]:
    arrived.acquire()
print(tracereel.listen(0).address, flush=True)
threading.Event().wait()
