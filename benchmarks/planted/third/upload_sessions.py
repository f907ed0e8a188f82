"""Upload sessions in asyncio; planted: a list of callbacks keeps each session and its buffer."""

import asyncio
import sys
import time

HEALTHY = "--healthy" in sys.argv


class Settings:
    def __init__(self):
        self.callbacks = []

    def subscribe(self, callback):
        self.callbacks.append(callback)

    def unsubscribe(self, callback):
        self.callbacks.remove(callback)


class Upload:
    def __init__(self, settings):
        self.settings = settings
        self.limit = None
        self.window = self.reserve_window()
        settings.subscribe(self.set_limit)

    def reserve_window(self):
        return bytearray(256 * 1024)

    def set_limit(self, limit):
        self.limit = limit

    def receive_part(self, number):
        part = bytes([number % 251]) * 400_000
        framed = b"part:" + part
        memoryview(self.window)[:] = memoryview(framed)[: len(self.window)]
        return len(part)

    def close(self):
        if HEALTHY:
            self.settings.unsubscribe(self.set_limit)


async def handle_upload(settings, number):
    upload = Upload(settings)
    try:
        size = upload.receive_part(number)
        await asyncio.sleep(0)
        return size + upload.receive_part(number + 1)
    finally:
        upload.close()


async def main():
    settings, received, started = Settings(), 0, time.monotonic()
    for wave in range(100):
        received += sum(await asyncio.gather(*(handle_upload(settings, n) for n in range(4))))
        await asyncio.sleep(started + wave * 0.02 - time.monotonic())
    print("received:", received)


if __name__ == "__main__":
    asyncio.run(main())
