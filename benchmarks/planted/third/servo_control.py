"""A servo's control loop; planted: a pure Python checksum in another thread holds the GIL."""

import statistics
import sys
import threading
import time
import zlib

HEALTHY = "--healthy" in sys.argv
FIRMWARE = bytes(range(256)) * 16_000


def adler32(data):
    low, high = 1, 0
    for byte in data:
        low = (low + byte) % 65521
        high = (high + low) % 65521
    return high << 16 | low


def verify_firmware(stop):
    checksum = zlib.adler32 if HEALTHY else adler32
    expected = zlib.adler32(FIRMWARE)
    while not stop.wait(0.02):
        if checksum(FIRMWARE) != expected:
            raise ValueError("damaged firmware")


def control_loop(stop, delays):
    position = 0.0
    while not stop.is_set():
        due = time.perf_counter() + 0.002
        time.sleep(0.002)
        delays.append(time.perf_counter() - due)
        position += (90 - position) * 0.05


def main():
    stop, delays = threading.Event(), []
    threads = [
        threading.Thread(target=control_loop, args=(stop, delays), name="servo"),
        threading.Thread(target=verify_firmware, args=(stop,), name="integrity"),
    ]
    for thread in threads:
        thread.start()
    time.sleep(1.8)
    stop.set()
    for thread in threads:
        thread.join()
    print(f"{len(delays)} steps, {statistics.mean(delays) * 1000:.2f} ms late on average")


if __name__ == "__main__":
    main()
