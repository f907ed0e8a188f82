"""Inspection by camera in a thread; planted: small NumPy views keep whole frames alive."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

HEALTHY = "--healthy" in sys.argv


def calibrate_frame(raw, gain):
    scale = np.float32(gain / 255)
    frame = raw * scale
    frame -= 0.02
    return frame


def edge_strength(frame):
    across = np.abs(np.diff(frame[::2], axis=0))
    along = np.abs(np.diff(frame[::2], axis=1))
    return float(across.mean() + along.mean())


def keep_patch(frame, patches):
    patch = frame[100:116, 100:116]
    patches.append(patch.copy() if HEALTHY else patch)


def inspect_belt():
    raw = np.random.default_rng(5).integers(0, 256, (480, 640), dtype=np.uint8)
    patches, sharpness, started = [], 0.0, time.monotonic()
    for number in range(180):
        frame = calibrate_frame(raw, 1 + number / 1000)
        sharpness += edge_strength(frame)
        if number % 2 == 0:
            keep_patch(frame, patches)
        time.sleep(max(0, started + number * 0.01 - time.monotonic()))
    return patches, sharpness


def main():
    with ThreadPoolExecutor(1, thread_name_prefix="camera") as pool:
        patches, sharpness = pool.submit(inspect_belt).result()
    print(len(patches), round(sharpness, 1))


if __name__ == "__main__":
    main()
