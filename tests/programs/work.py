"""What the other programs and their children do. `python work.py N` takes N steps."""

import sys


def step():
    pass


def steps(count):
    for _ in range(count):
        step()
    return count


if __name__ == "__main__":
    steps(int(sys.argv[1]))
