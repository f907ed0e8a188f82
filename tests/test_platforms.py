"""Only `_probe` and `_collector` need Linux."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import DATA, cli, cli_json, python, start

import tracereel

LINUX_ONLY = re.compile(
    r"/proc/|/sys/|/dev/shm|<linux/|<sys/|pidfd|memfd|eventfd|epoll|prctl|prlimit|perf_event|mremap"
    r"|posix_fa(llocate|dvise)|sched_[gs]et|O_TMPFILE|O_DIRECT\b|MAP_POPULATE|MADV_(?!DONTNEED)"
    r"|sigtimedwait|SIGRT|fdatasync|copy_file_range|os\.(pipe2|splice|[gs]etxattr)"
)
# The libraries know where they really are. Our package is told otherwise.
ELSEWHERE = """
import os, sys
import duckdb, numpy, pyarrow.compute, pyarrow.parquet, waitress
sys.platform = "darwin"
for name in ("sched_getaffinity", "posix_fallocate", "posix_fadvise", "pidfd_open"):
    vars(os).pop(name, None)
sys.modules["tracereel._probe"] = sys.modules["tracereel._collector"] = None
from tracereel._cli.main import main
main()
"""


def elsewhere(*words, **options):
    return python("-c", ELSEWHERE, *words, **options)


def test_no_other_package_names_a_call_of_linux():
    package = Path(tracereel.__file__).parent
    naming = {
        path.relative_to(package).as_posix()
        for suffix in ("py", "pyx", "pxd")
        for path in package.rglob(f"*.{suffix}")
        if LINUX_ONLY.search(path.read_text(encoding="utf-8"))
    }
    others = {name for name in naming if not name.startswith(("_probe/", "_collector/"))}
    assert others == {"_util/parallel.py"}  # It asks first whether the system has the call.


def test_reading_and_converting_without_linux():
    elsewhere("convert", DATA / "version-1.reel", "as-oneprof", "--to", "oneprof")
    traces = [DATA / "version-1.reel", DATA / "ctf/lttng-ust/cyg-profile"]
    traces += [DATA / "tracy/demo-0.14.0.tracy", DATA / "easy_profiler/game-2.1.0.prof"]
    traces += [DATA / "chrome/tsc_compile.json.gz", DATA / "oneprof/two-tiles"]
    elsewhere("merge", *traces, "-o", "there.pftrace")
    cli("merge", *traces, "-o", "here.pftrace")
    assert cli_json("stats", "there.pftrace") == cli_json("stats", "here.pftrace")
    assert elsewhere("stats", "there.pftrace").stdout == cli("stats", "there.pftrace").stdout


def test_viewing_without_linux():
    words = ["view", DATA / "version-1.reel", "--no-browser"]
    process, url = start(sys.executable, "-c", ELSEWHERE, *words)
    assert url.startswith("http://127.0.0.1:")
    assert any(line.startswith("Serving") for line in process.stderr)
    process.terminate()
    assert process.wait() == 0


@pytest.mark.parametrize("command", ["record", "attach", "dump", "recover"])
def test_recording_says_that_it_needs_linux(command):
    assert f"{command} needs Linux" in elsewhere(command, os.devnull, status=2).stderr
