"""Whole programs that are measured. `python programs.py NAME SIZE` runs one."""

import sys
import time


def pool(size):
    """Two forked workers highlight a module `size` times. Prints the seconds that the work took."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(2, get_context("fork")) as workers:
        list(workers.map(highlight, range(4)))
        start = time.perf_counter()
        list(workers.map(highlight, range(size)))
        print("result", time.perf_counter() - start)


def highlight(_):
    import workloads

    workloads.pygments(1)()


def server(size):
    """An asyncio server on loopback answers `size` JSON requests from each of 50 clients."""
    import asyncio
    import json

    async def serve(reader, writer):
        while line := await reader.readline():
            writer.write(json.dumps({"echo": json.loads(line)}).encode() + b"\n")
            await writer.drain()
        writer.close()

    async def client(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in range(size):
            writer.write(json.dumps({"number": number}).encode() + b"\n")
            assert json.loads(await reader.readline()) == {"echo": {"number": number}}
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
            port = listening.sockets[0].getsockname()[1]
            start = time.perf_counter()
            await asyncio.gather(*(client(port) for _ in range(50)))
            print("result", time.perf_counter() - start)

    asyncio.run(main())


def forked_children(size):
    """Prints the median seconds that a child takes to come and go, and its resident bytes."""
    import os

    def run():
        reader, writer = os.pipe()
        if not os.fork():
            with open("/proc/self/statm", "rb") as file:
                os.write(writer, file.read())
            os._exit(0)
        os.wait()
        os.close(writer)
        with open(reader, "rb") as file:
            return file.read()

    _time_children(run, size)


def spawned_children(size):
    import subprocess

    code = "print(open('/proc/self/statm').read())"
    _time_children(lambda: subprocess.check_output([sys.executable, "-c", code]), size)


def _time_children(run, size):
    import mmap

    seconds = []
    for _ in range(size):
        start = time.perf_counter()
        pages = int(run().split()[1])
        seconds.append(time.perf_counter() - start)
    print("result", sorted(seconds)[size // 2], pages * mmap.PAGESIZE)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
