"""Feature flags; planted: a listener reads a flag while its own thread holds the store's Lock."""

import os
import signal
import sys
import threading
import time

HEALTHY = "--healthy" in sys.argv


class Flags:
    def __init__(self):
        self.lock = threading.RLock() if HEALTHY else threading.Lock()
        self.values = {"theme": "light"}
        self.listeners = {}

    def read_flag(self, name):
        with self.lock:
            return self.values.get(name)

    def update_flag(self, name, value):
        with self.lock:
            self.values[name] = value
            for listener in self.listeners.get(name, ()):
                listener(value)


class Banner:
    def __init__(self, flags):
        self.flags = flags
        self.html = ""
        flags.listeners.setdefault("sale", []).append(self.redraw_banner)

    def redraw_banner(self, percent):
        self.html = f"<p class={self.flags.read_flag('theme')}>{percent}% off</p>"


def main():
    watchdog = threading.Timer(2.5, lambda: os.kill(os.getpid(), signal.SIGKILL))
    watchdog.daemon = True
    watchdog.start()
    flags = Flags()
    banner = Banner(flags)
    for number in range(1, 33):
        time.sleep(0.05)
        flags.update_flag("sale" if number % 12 == 0 else f"trial-{number}", number)
    print(banner.html)


if __name__ == "__main__":
    main()
