"""The processes that attaching.py looks into: `attach_targets.py NAME [ARGUMENT]`."""

import asyncio
import json
import select
import sys
import threading
import time


def price(item):
    return item["count"] * item["cents"]


def bill():
    items = [{"count": number % 7, "cents": number} for number in range(50)]
    return json.dumps({"total": sum(map(price, items))}).encode()


def application(environ, start_response):
    body = bill()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def answer(reader, writer):
    await reader.readuntil(b"\r\n\r\n")
    await asyncio.sleep(0.001)
    body = bill()
    writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    await writer.drain()
    writer.close()


async def serve(descriptor):
    import socket

    server = await asyncio.start_server(answer, sock=socket.socket(fileno=descriptor))
    await server.serve_forever()


def asyncio_server(descriptor):
    asyncio.run(serve(int(descriptor)))


def numpy_job():
    """It ends as soon as a result differs, as it would if a register had been changed."""
    import numpy as np

    def step():
        return float(np.sin(matrix @ matrix).sum() + np.sort(matrix, axis=None)[1000])

    matrix = np.random.default_rng(0).random((300, 300))
    first = step()
    print(flush=True)
    while step() == first:
        pass


def light_work():
    return sum(range(2000))


def stopwatch(kind):
    """For each line of input: its longest pause, and its fastest batch, since the last one."""
    work = {"calls": bill, "light": light_work}[kind]
    asked = threading.Event()

    def listen():
        for _ in sys.stdin:
            asked.set()

    threading.Thread(target=listen, daemon=True).start()
    print(flush=True)
    while True:
        longest, fastest, last = 0, float("inf"), time.perf_counter()
        while not asked.is_set():
            began = last
            for _ in range(200):
                work()
                now = time.perf_counter()
                longest, last = max(longest, now - last), now
            fastest = min(fastest, last - began)
        asked.clear()
        print(longest, fastest, flush=True)


def busy_threads(count):
    def work():
        while True:
            bill()

    for _ in range(int(count) - 1):
        threading.Thread(target=work, daemon=True).start()
    print(flush=True)
    work()


def event_loop(calls):
    """It releases the GIL after each stretch of work, and at once takes it again."""
    print(flush=True)
    while not select.select([0], [], [], 0)[0]:
        for _ in range(int(calls)):
            bill()


def native_calls(length):
    def step():
        return sum(range(int(length)))

    print(flush=True)
    while True:
        step()


def idle_threads(count):
    for _ in range(int(count)):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    print(flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
