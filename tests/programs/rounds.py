"""For a recorded program that must not get ahead of its collector."""

import os

import tracereel


def wait_for_rounds(count=1):
    for _ in range(count):
        tracereel.snapshot(f"so-far-{os.getpid()}.reel")  # Each takes a round of the collector's.
