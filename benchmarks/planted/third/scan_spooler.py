"""A spooler for scanned pages; planted: a subprocess runs with the queue's Condition held."""

import subprocess
import sys
import threading
import time

HEALTHY = "--healthy" in sys.argv
CONVERTER = [sys.executable, "-S", "-c", "import sys, time; sys.stdin.read(); time.sleep(0.12)"]


def convert_pages(pages):
    subprocess.run(CONVERTER, input="\n".join(pages), text=True, check=True)


class Spooler:
    def __init__(self):
        self.changed = threading.Condition()
        self.pages = []
        self.closed = False

    def submit_page(self, page):
        with self.changed:
            self.pages.append(page)
            self.changed.notify()

    def drain_spool(self):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: len(self.pages) >= 12 or self.closed)
                pages, self.pages = self.pages, []
                if not pages:
                    return
                if not HEALTHY:
                    convert_pages(pages)
            if HEALTHY:
                convert_pages(pages)

    def close(self):
        with self.changed:
            self.closed = True
            self.changed.notify()


def run_scanner(spooler, end, scanned):
    while time.monotonic() < end:
        time.sleep(0.01)
        scanned.append(f"page {len(scanned)}")
        spooler.submit_page(scanned[-1])


def main():
    spooler, scanned, end = Spooler(), [], time.monotonic() + 1.7
    writer = threading.Thread(target=spooler.drain_spool, name="spool")
    scanners = [threading.Thread(target=run_scanner, args=(spooler, end, scanned)) for _ in "abc"]
    for thread in [writer, *scanners]:
        thread.start()
    for scanner in scanners:
        scanner.join()
    spooler.close()
    writer.join()
    print("scanned:", len(scanned))


if __name__ == "__main__":
    main()
