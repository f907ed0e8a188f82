"""What `--allocations` records. The expected bytes are in the docstrings of allocates.py.

Small blocks are sampled at random, and each tolerance is at least five standard deviations.
"""

import errno
import os
import signal
import subprocess
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path

import pytest
from in_process import command
from support import (
    OUTPUT,
    PROGRAMS,
    compile_library,
    program,
    python,
    record,
    rows,
    run_recorded,
    start_recorded,
    wait_until,
    warnings_said,
    whole_trace,
)

import tracereel

MB = 10**6
ALLOCATES = program("allocates")
SOURCE = Path(ALLOCATES).read_text(encoding="utf-8").splitlines()
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
needs_gil = pytest.mark.skipif(IS_FREE_THREADED, reason="it needs a Python with the GIL")
#: The blocks that `block` made, which are large enough to be recorded exactly.
BLOCKS = "select size, freed from allocations where size % 1000000 = 0 order by all"


def at_line(trace, text, **options):
    """The row of the one line of the program that has this text."""
    [line] = [number for number, code in enumerate(SOURCE, 1) if text in code]
    found = trace.stats(of="allocations", **options).to_pylist()
    [row] = [row for row in found if (row["file"], row["line"]) == (ALLOCATES, line)][:1]
    return row


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    if IS_FREE_THREADED:
        pytest.skip("it needs a Python with the GIL")
    folder = tmp_path_factory.mktemp("allocations")
    compile_library(PROGRAMS / "calls_malloc.c", folder / "calls_malloc.so", "-ldl")
    names = "blocks flood small_objects arrays growing shrinking handed_over größe deep native"
    result = run_recorded("--allocations", ALLOCATES, *names.split(), "in_greenlet", cwd=folder)
    assert not result.stderr
    return whole_trace(folder / OUTPUT), result.stdout


@pytest.fixture
def trace(run):
    return run[0]


def test_large_blocks_are_exact(trace):
    kept, freed = at_line(trace, "(200_000 - _HEADER)"), at_line(trace, "(5 * MB - _HEADER)")
    assert kept["name"] == "blocks"
    # A small object on the same line may add a sample of 64 KiB.
    assert 20 * MB <= kept["leaked_bytes"] <= kept["total_bytes"] <= 20.3 * MB
    assert 50 * MB <= freed["total_bytes"] <= 50.3 * MB
    assert (freed["max_bytes"], freed["leaked_bytes"]) == (5 * MB, 0)
    query = "select count(*), sum(weight_bytes) from allocations where size = 200000 and not freed"
    assert rows(trace, query) == [(100, 20 * MB)]


def test_small_objects_are_weighed(trace):
    kept, freed = at_line(trace, 'places[index] = b"x"'), at_line(trace, 'len(b"y" * size)')
    assert kept["leaked_bytes"] == pytest.approx(40 * MB, rel=0.17)
    assert kept["leaked"] == pytest.approx(500_000, rel=0.17)
    # On either line, Python may also enlarge its table of arenas, which it keeps.
    query = f"""select distinct lines[1], freed from allocations join stacks on id = stack_id
                where size = 80 and lines[1] in ({kept["line"]}, {freed["line"]})
                and stack[1] in (select id from sites where name = 'small_objects') order by 1"""
    assert rows(trace, query) == [(kept["line"], False), (freed["line"], True)]
    assert freed["leaked_bytes"] < 0.2 * MB
    assert freed["total_bytes"] == pytest.approx(40 * MB, rel=0.17)


def test_numpys_arrays_count_for_the_line_that_asked_for_them(trace):
    assert at_line(trace, "np.ones(", mine=True)["leaked_bytes"] == pytest.approx(10 * MB, rel=0.02)
    assert at_line(trace, "np.zeros(")["leaked_bytes"] == pytest.approx(30 * MB, rel=0.1)
    [ones] = trace.stats(of="allocations", match="^ones$", top=1).to_pylist()
    assert ones["leaked_bytes"] == pytest.approx(10 * MB, rel=0.02)


def test_a_resized_block_counts_with_its_last_size(trace):
    assert at_line(trace, "text += ")["leaked_bytes"] == pytest.approx(10 * MB, rel=1 / 64)
    assert 10 * MB <= at_line(trace, "data += ")["leaked_bytes"] <= 11.3 * MB
    read = at_line(trace, "os.read(")
    assert read["total_bytes"] == pytest.approx(200 * MB, rel=0.02)
    assert 0 < read["leaked_bytes"] < 1.7 * MB


def test_a_flood_shares_rows_but_keeps_its_total_and_its_peak(trace):
    flood = at_line(trace, "bytes(100_000 - _HEADER)")
    assert flood["total_bytes"] == pytest.approx(5_000 * MB, abs=3 * MB)
    query = """select count(*), sum(weight_bytes + merged_bytes),
                      max(start_ns) - (select min(start_ns) from zones)
               from allocations where size = 100000 and weight_bytes = size and track = 0"""
    [(stored, total, span_ns)] = rows(trace, query)
    assert total == pytest.approx(5_000 * MB, abs=3 * MB)
    # The allowance is 20,000 rows a second, up to the end of the collector's round.
    assert stored < 20_000 * (span_ns / 10**9 + 0.75)
    assert at_line(trace, "for _ in range(300)")["peak_bytes"] == pytest.approx(
        300 * MB, abs=0.2 * MB
    )
    assert at_line(trace, "(5 * MB - _HEADER)")["peak_bytes"] == 0


def test_a_free_has_its_own_thread(trace):
    query = """select made.name, freer.name from allocations, tracks made, tracks freer
               where size = 3000000 and made.id = track and freer.id = free_track"""
    assert rows(trace, query) == [("MainThread", "freer")]


def test_stacks_have_the_sites_of_the_zones(trace):
    query = """select list(name order by level), list(running order by level) from (
                   select unnest(stack) as site, unnest(lines) as running,
                          generate_subscripts(stack, 1) as level
                   from stacks where id = (select stack_id from allocations where size = 3000000)
               ) join sites on id = site where site in (select site from zones)"""
    lines = [n for n, code in enumerate(SOURCE, 1) if "box = [" in code or "globals()[" in code]
    assert rows(trace, query) == [(["handed_over", "<module>"], lines)]
    assert rows(trace, "select count(*) from sites where name = 'größe'") == [(1,)]
    assert trace.stats(of="allocations", match="größe")["leaked_bytes"][0].as_py() >= MB
    assert rows(trace, "select max(len(stack)) from stacks") == [(512,)]


def test_a_greenlets_block_is_on_its_track(trace):
    query = "select size from allocations join tracks on id = track where kind = 'task'"
    assert (MB,) in rows(trace, query)


def test_a_librarys_calls_of_malloc_without_the_gil(run):
    trace, printed = run
    assert printed.split() == [str(errno.ENOMEM), "1"]
    row = at_line(trace, "use_every_function()")
    assert row["leaked_bytes"] == pytest.approx(7 * MB, abs=0.2 * MB)
    assert row["total_bytes"] == pytest.approx(14 * MB, abs=0.2 * MB)
    assert at_line(trace, "fail_to_grow()")["leaked_bytes"] == pytest.approx(MB, abs=0.2 * MB)


def test_threads_that_run_no_python(trace):
    query = """select sum(weight_bytes + merged_bytes) filter (size = 100000),
                      count(*) filter (size = 100000 and not freed),
                      sum(weight_bytes) filter (size = 1000 and not freed)
               from allocations where stack_id is null and size in (1000, 100000) group by track"""
    found = [row for row in rows(trace, query) if row[0]]
    assert found == [(400 * MB, 0, pytest.approx(4 * MB, rel=0.1))] * 4


@needs_gil
def test_looking_functions_up_with_ctypes():
    compile_library(PROGRAMS / "calls_malloc.c", "calls_malloc.so", "-ldl")
    trace = record("--allocations", ALLOCATES, "through_ctypes", "while_libraries_are_listed")
    assert rows(trace, BLOCKS) == [(MB, True), (2 * MB, False), (3 * MB, True), (4 * MB, False)]


@needs_gil
@pytest.mark.skipif(not hasattr(os, "RTLD_DEEPBIND"), reason="it needs glibc")
def test_a_lazily_bound_library_keeps_an_allocator_of_its_own():
    Path("arena.c").write_text("""
        static char arena[4096];
        void *malloc(unsigned long size) { return arena + 2048; }
        void free(void *block) {}""")
    Path("user.c").write_text("""
        #include <Python.h>
        static void *volatile block;
        __attribute__((constructor)) static void begin(void) { block = malloc(8); }
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "user"};
        PyObject *PyInit_user(void) { free(block); return PyModuleDef_Init(&definition); }""")
    compile_library("arena.c", "arena.so")
    compile_library("user.c", "user.so", "-Wl,-z,lazy,--no-as-needed", "./arena.so")
    code = "import os, sys; sys.setdlopenflags(os.RTLD_LAZY | os.RTLD_DEEPBIND); import user"
    record("--allocations", "--", sys.executable, "-c", code)


@pytest.mark.parametrize("name", ["copy.reel", "copy.parquet", "copy.ctf", "copy.tracy"])
def test_exports_keep_what_was_never_freed(trace, name):
    with warnings_said():
        trace.save(name, name.partition(".")[2], thread="MainThread")
        copy = tracereel.open(name)
        for text in ('places[index] = b"x"', "np.zeros("):
            line = at_line(trace, text)
            found = copy.stats(of="memory").to_pylist()
            leaked = [r["leaked_bytes"] for r in found if r["line"] == line["line"] and r["leaked"]]
            assert line["leaked_bytes"] in leaked


@needs_gil
def test_pause_fork_exec_and_death_with_only_marks():
    run_recorded("--allocations", "--manual", ALLOCATES, "paused", "forking", "killed", status=-9)
    trace = whole_trace()
    query = """select pid, list(size // 1000000 order by start_ns) filter (not freed),
                      list(size // 1000000) filter (freed)
               from allocations join tracks on id = track where size % 1000000 = 0
               group by pid order by min(start_ns)"""
    assert [row[1:] for row in rows(trace, query)] == [([1, 1, 3], [2]), ([2, 4], None)]
    # The child's first block was gone at its exec, and its second at its end.
    [row] = trace.stats(of="allocations", match="^block$").to_pylist()
    assert (row["leaked_bytes"], row["peak_bytes"]) == pytest.approx(
        (11 * MB, 6 * MB), abs=0.2 * MB
    )


@needs_gil
@pytest.mark.parametrize("flags", [(), ("-X", "tracemalloc"), ("-X", "dev")], ids=str)
def test_beside_tracemalloc_and_the_debug_allocator(flags):
    words = "--allocations", "--", sys.executable, *flags, ALLOCATES, "beside_tracemalloc"
    traced_by_tracemalloc = int(run_recorded(*words).stdout)
    assert traced_by_tracemalloc == pytest.approx(50_000 * 80, abs=1_000)
    query = "select sum(weight_bytes) from allocations where size = 80 and not freed"
    assert rows(whole_trace(), query) == [(pytest.approx(40 * MB, rel=0.17),)]


@needs_gil
def test_python_without_its_pools():
    environment = os.environ | {"PYTHONMALLOC": "malloc"}
    trace = record("--allocations", ALLOCATES, "small_objects", env=environment)
    assert at_line(trace, 'places[index] = b"x"')["leaked_bytes"] == pytest.approx(
        40 * MB, rel=0.17
    )


@needs_gil
def test_a_program_at_a_fixed_address():
    """Such a program's own stub may stand for `malloc` in every library."""
    Path("main.c").write_text("""
        #include <Python.h>
        void *(*volatile taken)(size_t);
        int main(int count, char **words) { taken = malloc; return Py_BytesMain(count, words); }""")
    folder, version = map(sysconfig.get_config_var, ("LIBDIR", "LDVERSION"))
    if not Path(folder, f"libpython{version}.so").exists():
        pytest.skip("it needs a shared libpython")
    flags = f"-I{sysconfig.get_path('include')}", f"-L{folder}", f"-Wl,-rpath,{folder}"
    build = "cc", "-fno-pic", "-no-pie", "main.c", *flags, f"-lpython{version}", "-o", "python3"
    subprocess.run(build, check=True)
    environment = os.environ | {"PYTHONHOME": sys.base_prefix}
    trace = record("--allocations", "--", "./python3", ALLOCATES, "paused", env=environment)
    assert rows(trace, BLOCKS) == [(MB, False), (2 * MB, True)]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="it needs free-threaded Python's allocator")
def test_an_allocator_that_cannot_be_followed_is_refused_in_one_line():
    environment = os.environ | {"PYTHONMALLOC": "mimalloc"}
    [line] = run_recorded("--allocations", ALLOCATES, "blocks", env=environment).stderr.splitlines()
    assert "allocations are not recorded" in line
    assert (len(whole_trace().allocations), bool(len(whole_trace().zones))) == (0, True)


@needs_gil
def test_two_recordings_in_one_program():
    python(
        "-c",
        f"""if True:
        import sys, tracereel
        sys.path.insert(0, {str(PROGRAMS)!r})
        from allocates import KEPT, MB, block
        with tracereel.record("first.reel", allocations=True):
            block(MB)
        block(2 * MB)
        with tracereel.record("plain.reel"):
            block(3 * MB)
        with tracereel.record("second.reel", allocations=True, exclude="allocates"):
            block(4 * MB)
            KEPT.clear()
            block(5 * MB)
        """,
    )
    assert rows(whole_trace("first.reel"), BLOCKS) == [(MB, False)]
    assert rows(whole_trace("plain.reel"), BLOCKS) == []
    second = whole_trace("second.reel")
    assert rows(second, BLOCKS) == [(4 * MB, True), (5 * MB, False)]
    assert second.stats(of="allocations", top=1)["name"].to_pylist() == ["<module>"]
    assert "record --allocations" in command("stats", "plain.reel", "--of", "allocations").stderr


class Obeying:
    def __init__(self, *flags):
        self.process, _ = start_recorded("--quiet", "--allocations", *flags, ALLOCATES, "obeying")

    def do(self, code):
        print(code, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"


def blocks_in(path):
    """Those of `block`, each with its size in MB and whether it was freed."""
    query = """select size // 1000000, freed from allocations, stacks, sites
               where size % 1000000 = 0 and stacks.id = stack_id and sites.id = stack[1]
               and name = 'block' order by all"""
    with warnings_said(), tracereel.open(path) as trace:
        return rows(trace, query)


@needs_gil
def test_live_blocks_are_in_an_unfinished_file_a_snapshot_and_a_recovery(pools):
    program = Obeying()
    program.do("block(MB); block(2 * MB); block(3 * MB)")
    wait_until(lambda: blocks_in(OUTPUT) == [(1, False), (2, False), (3, False)])
    program.do("del KEPT[0]; tracereel.snapshot('cleared.reel', clear=True)")
    assert blocks_in("cleared.reel") == [(1, True), (2, False), (3, False)]
    assert blocks_in(OUTPUT) == [(2, False), (3, False)]
    program.process.kill()
    program.process.wait()
    program.do("del KEPT[0]; block(4 * MB)")
    print("killed()", file=program.process.stdin, flush=True)
    program.process.stdout.read()
    with warnings_said():
        command("recover", OUTPUT)
    assert blocks_in(OUTPUT) == [(2, True), (3, False), (3, False), (4, False)]


@needs_gil
@pytest.mark.parametrize("window", ["300ms", "30kB"])
def test_the_last_window_has_the_older_blocks_that_are_alive(window):
    program = Obeying("--last", window, "--manual")
    program.do("t = threading.Thread(target=block, args=[MB]); t.start(); t.join()")
    program.do("block(2 * MB)")
    wait_until(lambda: (2, False) in blocks_in(OUTPUT))
    program.do("KEPT.pop()")

    def has_forgotten(time_ns):
        program.do("[len(bytes(100_000)) for _ in range(500)]")
        with warnings_said(), tracereel.open(OUTPUT) as trace:
            return trace.metadata.get("kept_since_ns", 0) > time_ns

    # Its absence proves nothing: a freed block leaves the checkpoints before its row is written.
    # That may be just after the first of these moments.
    for _ in range(2):
        wait_until(partial(has_forgotten, time.monotonic_ns()))
    assert blocks_in(OUTPUT) == [(1, False)]
    program.process.communicate()
    assert blocks_in(OUTPUT) == [(1, False)]
    query = "select kind from allocations join tracks on id = track where size = 1000000"
    assert rows(tracereel.open(OUTPUT), query) == [("thread",)]


@needs_gil
def test_a_full_pool_drops_samples_but_no_free():
    program = Obeying("--on-full", "drop", "--manual")
    program.do("block(MB); block(2 * MB)")
    program.process.send_signal(signal.SIGSTOP)
    program.do("any(not bytes(70_000) for _ in range(120_000)); del KEPT[0]; block(3 * MB)")
    program.process.send_signal(signal.SIGCONT)

    def has_room():
        program.do("len(bytes(70_000))")
        return blocks_in(OUTPUT) == [(1, True), (2, False)]

    wait_until(has_room)
    program.process.communicate()
    with warnings_said():
        trace = tracereel.open(OUTPUT)
        [(reason, lost)] = rows(trace, "select reason, sum(count)::int from losses group by all")
        query = """select sum(weight_bytes + merged_bytes)::bigint, count(*) filter (not freed)
                   from allocations where size = 70033"""
        [(total_bytes, leaked)] = rows(trace, query)
    assert "allocations" in reason
    assert total_bytes / 70_033 + lost == pytest.approx(120_000, abs=300)
    assert leaked == 0


@needs_gil
def test_a_capture_has_its_own_blocks():
    program = Obeying("--listen", "0")
    address = program.process.stderr.readline().split()[2].rstrip(";")
    program.do("block(MB)")
    for size in (2, 3):
        work = f"block({size} * MB)"
        tracereel.capture(address, "got.reel", seconds=0.01, on_start=lambda w=work: program.do(w))
        assert blocks_in("got.reel") == [(size, False)]
    program.process.communicate()
