"""A map's tile service; planted: the cache of encoded tiles has no bound."""

import functools
import sys
import time
import zlib

HEALTHY = "--healthy" in sys.argv


def draw_canvas(x, y):
    return bytes([x % 256, y % 256, 0, 255]) * 250_000


@functools.lru_cache(maxsize=16 if HEALTHY else None)
def encode_tile(x, y):
    canvas = draw_canvas(x, y)
    checksum = zlib.adler32(canvas)
    tile = canvas[:200_000]
    return checksum, tile


def main():
    sent, started = 0, time.monotonic()
    for request in range(800):
        place = request - 1 if request % 4 == 3 else request
        _, tile = encode_tile(*divmod(place, 40))
        sent += len(tile)
        time.sleep(max(0, started + request * 0.0025 - time.monotonic()))
    print("sent:", sent)


if __name__ == "__main__":
    main()
