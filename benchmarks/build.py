"""The CPU time of building from a fresh clone, and of rebuilding after an edit.

Arguments name the commits to put side by side. The default is HEAD. Downloads come from pip's
cache, if it has them.
"""

import resource
import sys
import tempfile
from pathlib import Path

from measure import heading, print_machine, row, run

REPOSITORY = Path(__file__).parents[1]


def cpu_seconds(*command, cwd):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    run(*command, cwd=cwd)
    return spent() - before


def clone(commit, folder):
    commit = run("git", "rev-parse", commit, cwd=REPOSITORY).output.strip()
    run("git", "clone", "--shared", "--no-checkout", REPOSITORY, folder)
    run("git", "checkout", commit, cwd=folder)
    return folder


def measure(commit, scratch):
    """Seconds of CPU time, by the title of their row."""
    folder = clone(commit, scratch / "make")
    # Under `make bench`, the outer make would pass on its own settings, such as VENV.
    demo = "env", "-u", "MAKEFLAGS", "make", "demo", f"PYTHON={sys.executable}", "VENV=.venv"
    seconds = {"A fresh `make demo`": cpu_seconds(*demo, cwd=folder)}
    seconds["`make demo` again"] = cpu_seconds(*demo, cwd=folder)
    for name in ("_stacker.pyx", "stream.c"):
        [path] = (folder / "src").rglob(name)
        path.write_text(path.read_text() + "\n")
        seconds[f"`make demo` after an edit of `{name}`"] = cpu_seconds(*demo, cwd=folder)

    # What `pip install .` does, less fetching the build tools and the dependencies.
    python = folder / ".venv/bin/python"
    run(python, "-m", "pip", "install", "--no-compile", "setuptools>=77", "Cython>=3.1")
    wheel = python, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."
    seconds["Compiling a wheel"] = cpu_seconds(*wheel, cwd=clone(commit, scratch / "wheel"))
    return seconds


def main():
    commits, columns = sys.argv[1:] or ["HEAD"], []
    print_machine()
    for commit in commits:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(measure(commit, Path(scratch)))
    heading("CPU time", "", *commits)
    for title in columns[0]:
        row(title, *(f"{column[title]:.1f} s" for column in columns))


if __name__ == "__main__":
    main()
