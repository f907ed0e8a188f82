"""Takes 7 steps itself, and 100 + 200 + 300 in children that it starts in the given way."""

import multiprocessing
import os
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import work

COUNTS = [100, 200, 300]


def command(count, *flags):
    return [sys.executable, *flags, work.__file__, str(count)]


def start_one(way, count):
    if way == "subprocess":
        subprocess.run(command(count), check=True)
    elif way == "shell":
        subprocess.run(f"true; {shlex.join(command(count))} | cat", shell=True, check=True)
    elif way == "own_pythonpath":
        subprocess.run(command(count), env=os.environ | {"PYTHONPATH": "."}, check=True)
    elif way == "isolated":
        subprocess.run(command(count, "-I"), check=True)
    elif child := os.fork():
        os.waitpid(child, 0)
    elif way == "os_fork":
        work.steps(count)
        os._exit(0)
    else:
        os.execv(sys.executable, command(count))


def main(way):
    if way in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(way).Pool(2) as pool:
            assert pool.map(work.steps, COUNTS) == COUNTS
    elif way == "futures":
        with ProcessPoolExecutor(2) as pool:
            assert list(pool.map(work.steps, COUNTS)) == COUNTS
    elif way == "loky":
        from joblib import Parallel, delayed

        assert Parallel(2)(delayed(work.steps)(count) for count in COUNTS) == COUNTS
    else:
        for count in COUNTS:
            start_one(way, count)
    work.steps(7)


if __name__ == "__main__":
    main(sys.argv[1])
