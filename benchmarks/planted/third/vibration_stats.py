"""Statistics of a turbine's vibration in NumPy; planted: a cube goes through the general pow."""

import sys

import numpy as np

HEALTHY = "--healthy" in sys.argv
SAMPLES = 4000


def describe_window(raw, gain, taper):
    signal = raw * gain
    signal = np.clip(signal, -6.0, 6.0)
    centred = signal - signal.mean()
    squares = centred * centred
    variance = squares.mean()
    cubes = squares * centred if HEALTHY else centred**3
    skew = cubes.mean() / variance**1.5
    kurtosis = (squares * squares).mean() / variance**2
    peak = np.abs(centred).max()
    crossings = np.count_nonzero(np.diff(centred > 0))
    energy = (squares * taper).sum()
    return skew, kurtosis, peak, crossings, energy


def main():
    recording = np.random.default_rng(2).normal(size=SAMPLES * 4)
    taper = np.hanning(SAMPLES)
    starts = range(5500)
    rows = [describe_window(recording[at : at + SAMPLES], 1.2, taper) for at in starts]
    print(np.mean(rows, axis=0).round(3))


if __name__ == "__main__":
    main()
