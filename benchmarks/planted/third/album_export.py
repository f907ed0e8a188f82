"""Export of photo albums; planted: every worker waits for futures queued in its own pool."""

import os
import signal
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

HEALTHY = "--healthy" in sys.argv


def list_photos(album):
    time.sleep(0.2)
    return [bytes([album, number]) * 5000 for number in range(6)]


def pack_photo(photo):
    time.sleep(0.05)
    return zlib.compress(photo)


def export_album(album, pool):
    futures = [pool.submit(pack_photo, photo) for photo in list_photos(album)]
    size = 0
    for future in futures:
        size += len(future.result())
    return size


def main():
    watchdog = threading.Timer(2.5, lambda: os.kill(os.getpid(), signal.SIGKILL))
    watchdog.daemon = True
    watchdog.start()
    with (
        ThreadPoolExecutor(2, thread_name_prefix="export") as albums,
        ThreadPoolExecutor(4, thread_name_prefix="photos") as photos,
    ):
        inner = photos if HEALTHY else albums
        exports = [albums.submit(export_album, album, inner) for album in range(10)]
        print("bytes:", sum(export.result() for export in exports))


if __name__ == "__main__":
    main()
