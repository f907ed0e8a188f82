"""An audio player; planted: one long json.loads holds the GIL while the main thread feeds audio."""

import json
import statistics
import sys
import threading
import time

HEALTHY = "--healthy" in sys.argv
TRACK = json.dumps([n / 977 for n in range(1000)])


class Library(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self.tracks = [TRACK] * 600
        self.document = f"[{','.join(self.tracks)}]"
        self.waveforms = []

    def reload_waveforms(self):
        if not HEALTHY:
            return json.loads(self.document)
        waveforms = []
        for track in self.tracks:
            waveforms.append(json.loads(track))
            time.sleep(0.002)
        return waveforms

    def run(self):
        while True:
            time.sleep(0.25)
            self.waveforms = self.reload_waveforms()


def feed_audio(seconds):
    delays, buffer = [], bytearray(1764)
    end = time.perf_counter() + seconds
    while (now := time.perf_counter()) < end:
        time.sleep(0.01)
        delays.append(time.perf_counter() - now - 0.01)
        buffer[:] = bytes([len(delays) % 256]) * len(buffer)
    return delays


def main():
    Library().start()
    delays = feed_audio(2.0)
    print(f"{statistics.mean(delays) * 1000:.2f} ms late, at worst {max(delays) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
