"""Fuzzes each target in a child process, and prints a line for each. `make fuzz` runs this."""

import argparse
import ctypes
import hashlib
import importlib
import io
import mmap
import os
import pkgutil
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stderr
from pathlib import Path

import atheris

del os.environ["LD_PRELOAD"]  # The program that names a report's functions is no Python.
with (
    redirect_stderr(io.StringIO()),
    atheris.instrument_imports(include=["tracereel"], enable_loader_override=False),
):
    # Once for all children. Instrumenting is slow.
    for package in ("formats", "_model", "_collector"):
        path = importlib.import_module(f"tracereel.{package}").__path__
        for module in pkgutil.walk_packages(path, f"tracereel.{package}."):
            importlib.import_module(module.name)

import duckdb  # noqa: F401
import numpy as np
import targets
from mutation import mutate

sys.modules.setdefault("dateutil", None)  # Else pyarrow looks for it at every conversion.

#: The caps on one input. The sanitizers and the coverage make the code some ten times slower.
CPU_SECONDS, WALL_SECONDS, ALLOCATION_MB, MEMORY_MB, INPUT_BYTES = 10, 60, 300, 2500, 40_000


class TooSlow(BaseException):
    pass


class GuardedMap(mmap.mmap):
    """ASan watches no mapped file, so the rest of the last page is poisoned by hand."""

    _slack = None
    _process = ctypes.CDLL(None)

    def __init__(self, *arguments, **options):
        end = np.frombuffer(self, np.uint8).ctypes.data + len(self)
        self._slack = ctypes.c_void_p(end), ctypes.c_size_t(-end % mmap.PAGESIZE)
        self._process["__asan_poison_memory_region"](*self._slack)

    def __del__(self):
        if self._slack:
            self._process["__asan_unpoison_memory_region"](*self._slack)
        self._slack = None

    def close(self):
        self.__del__()
        super().close()

    def __exit__(self, *exception):
        self.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has the seeds, and gets the corpus and faults")
    parser.add_argument("seconds", type=int, help="for each target")
    parser.add_argument("targets", nargs="*", help=", ".join(targets.TARGETS))
    given = parser.parse_args()
    for name in set(given.targets) - set(targets.TARGETS):
        parser.error(f"there is no target {name}; choose from {', '.join(targets.TARGETS)}")
    print(f"{'target':16} seconds     runs  coverage  faults", flush=True)
    names = given.targets or targets.TARGETS
    if sum(_fuzz(name, given.folder.resolve(), given.seconds) for name in names):
        sys.exit(f"The inputs and their reports are in {given.folder / 'faults'}")


def _fuzz(target, folder, seconds):
    """Returns the number of faults. libFuzzer ends at a crash, and is then started again."""
    faults, log = folder / "faults" / target, folder / f"{target}.log"
    shutil.rmtree(faults, ignore_errors=True)
    for made in (faults, folder / "corpus" / target):
        made.mkdir(parents=True, exist_ok=True)
    started, runs, coverage = time.monotonic(), 0, 0
    for attempt in range(3):
        left = max(1, seconds - round(time.monotonic() - started))
        with tempfile.TemporaryDirectory() as tempfile.tempdir:
            if not (child := os.fork()):
                _be_child(target, folder, left, log)
            status = os.waitpid(child, 0)[1]
        tempfile.tempdir = None
        text = log.read_text(errors="replace")
        runs += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", text)))
        coverage = max([coverage, *map(int, re.findall(r" cov: (\d+)", text))])
        if status:
            shutil.copy(log, faults / f"crash-{attempt}.txt")
        if not status or left == 1:
            break
    count, took = len(list(faults.glob("*.txt"))), time.monotonic() - started
    print(f"{target:16} {took:7.0f} {runs:8} {coverage:9} {count:7}", flush=True)
    return count


def _be_child(target, folder, seconds, log):
    faults = folder / "faults" / target

    def try_input(data):
        try:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            targets.run(target, data)
        except (Exception, TooSlow) as error:
            _keep(faults, data, error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    try:
        for descriptor in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), descriptor)
        mmap.mmap = GuardedMap
        signal.signal(signal.SIGPROF, _too_slow)
        flags = {
            "max_total_time": seconds,
            "timeout": WALL_SECONDS,
            "malloc_limit_mb": ALLOCATION_MB,
            "rss_limit_mb": MEMORY_MB,
            "mutate_depth": 2,
            "max_len": INPUT_BYTES,
            "artifact_prefix": f"{faults}/",
            "report_slow_units": WALL_SECONDS,
            "print_final_stats": 1,
            "print_funcs": 0,
        }
        inputs = [str(folder / kind / target) for kind in ("corpus", "seeds")]
        words = ["fuzz", *(f"-{name}={value}" for name, value in flags.items()), *inputs]
        atheris.Setup(words, try_input, custom_mutator=mutate)
        atheris.Fuzz()  # It ends the process.
    finally:
        traceback.print_exc()
        os._exit(1)


def _too_slow(*arguments):
    raise TooSlow


def _keep(faults, data, error):
    """The smallest input for each place at which an error is raised."""
    path = faults / hashlib.sha1(targets.place_of(error).encode()).hexdigest()[:10]
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        report = "".join(traceback.format_exception(error))
        path.with_suffix(".txt").write_text(report, errors="backslashreplace")


main()
