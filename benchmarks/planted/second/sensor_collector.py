"""asyncio sensor collector; planted: a coroutine takes a lock that a thread holds during I/O."""

import asyncio
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import requests

HEALTHY = "--healthy" in sys.argv


class ArchiveHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.25)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass


class ReadingBuffer:
    def __init__(self, url):
        self.url = url
        self.lock = threading.Lock()
        self.pending = []
        self.closing = threading.Event()

    def add_reading(self, reading):
        with self.lock:
            self.pending.append(reading)

    def flush_readings(self, client):
        with self.lock:
            batch, self.pending = self.pending, []
            if not HEALTHY:
                client.post(self.url, json=batch).raise_for_status()
        if HEALTHY:
            client.post(self.url, json=batch).raise_for_status()

    def run_uploader(self):
        with requests.Session() as client:
            client.trust_env = False
            while not self.closing.wait(0.12):
                self.flush_readings(client)
            self.flush_readings(client)


async def run_sensor(port, sensor):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for tick in range(70):
        writer.write(json.dumps({"sensor": sensor, "celsius": 18 + tick % 5}).encode() + b"\n")
        await reader.readline()
        await asyncio.sleep(0.01)
    writer.close()
    await writer.wait_closed()
    return tick + 1


async def collect(buffer):
    async def serve_sensor(reader, writer):
        async for line in reader:
            buffer.add_reading(json.loads(line))
            writer.write(b"ok\n")
        writer.close()

    async with await asyncio.start_server(serve_sensor, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        return sum(await asyncio.gather(*(run_sensor(port, n) for n in range(8))))


def main():
    archive = HTTPServer(("127.0.0.1", 0), ArchiveHandler)
    threading.Thread(target=archive.serve_forever, args=(0.02,), daemon=True).start()
    buffer = ReadingBuffer(f"http://127.0.0.1:{archive.server_port}/readings")
    uploader = threading.Thread(target=buffer.run_uploader)
    uploader.start()
    print("readings:", asyncio.run(collect(buffer)))
    buffer.closing.set()
    uploader.join()
    archive.shutdown()


if __name__ == "__main__":
    main()
