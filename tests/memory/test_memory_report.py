"""`stats --of allocations` and `--of memory`, on scenes whose numbers follow from arithmetic."""

import pytest
from in_process import command, command_json
from memory_scenes import MB, MemoryScene
from support import DATA

import tracereel

TRACY = DATA / "tracy" / "demo-0.14.0.tracy"


def numbers(table, *names):
    return {(r["name"], r["line"]): tuple(r[name] for name in names) for r in table.to_pylist()}


@pytest.fixture
def trace():
    """The peak, of 16 MB, comes at 20 ms."""
    scene = MemoryScene()
    with scene.inside("main"):
        scene.allocate(MB, "keep", "main", line=3)
        scene.allocate(64, "keep", "main", line=4, weight=64_000)
        early = scene.allocate(9 * MB, "early", "main", merged=(18 * MB, 2))
        scene.wait(10)
        scene.free(early)
        with scene.inside("work"):
            scene.wait(10)
            array = scene.allocate(15 * MB - 64_000, "numpy/core:ones", "work", "main", line=9)
            scene.wait(10)
            scene.free(array)
        scene.on("helper")
        scene.allocate(2 * MB, "keep", line=3)
        scene.allocate(100_000)
        scene.wait(10)
        scene.on("MainThread")
    return scene.open()


def test_each_line_has_its_total_its_share_of_the_peak_and_its_leak(trace):
    table = trace.stats(of="allocations")
    assert numbers(table, "total_bytes", "peak_bytes", "leaked_bytes", "count", "freed") == {
        ("ones", 9): (14_936_000, 14_936_000, 0, 1, 1),
        ("keep", 3): (3 * MB, MB, 3 * MB, 2, 0),
        ("keep", 4): (64_000, 64_000, 64_000, 1_000, 0),
        ("early", 7): (27 * MB, 0, 0, 3, 3),
        ("(no stack)", None): (100_000, 0, 100_000, 1, 0),
    }
    assert table["name"].to_pylist()[:2] == ["ones", "keep"]
    assert trace.stats(of="allocations", sort="total")["name"][0].as_py() == "early"
    assert table == trace.stats(of="memory")
    by_name = trace.stats(of="allocations", by="name", sort="leaked_bytes", top=1)
    assert numbers(by_name, "leaked_bytes", "max_bytes") == {("keep", None): (3_064_000, 2 * MB)}


def test_a_stray_sample_of_small_blocks_does_not_swamp_the_count_of_large_ones():
    scene = MemoryScene()
    for function, size in (("large", 10 * MB), ("mixed", MB), ("leaking", 10 * MB)):
        scene.free(scene.allocate(size, function))
        small = scene.allocate(32, function, weight=64_000)
        if function != "leaking":
            scene.free(small)
    scene.allocate(10 * MB, "keeping")
    scene.allocate(32, "keeping", weight=64_000)
    assert numbers(scene.open().stats(of="allocations"), "count", "freed", "leaked") == {
        ("large", 7): (1, 1, 0),
        ("mixed", 7): (2_001, 2_001, 0),
        ("leaking", 7): (2_001, 1, 2_000),
        ("keeping", 7): (1, 0, 1),
    }


def test_a_part_has_the_blocks_that_were_allocated_in_it(trace):
    def totals(**part):
        return numbers(trace.stats(of="allocations", **part), "peak_bytes", "leaked_bytes")

    assert totals(slowest="work") == {("ones", 9): (14_936_000, 0)}
    assert totals(slowest="work", mine=True) == {("work", 9): (14_936_000, 0)}
    late = {("keep", 3): (2 * MB, 2 * MB), ("(no stack)", None): (100_000, 100_000)}
    assert totals(thread="helper") == totals(since="25ms") == late
    assert totals(until="5ms")["early", 7] == (9 * MB, 0)


def test_old_blocks_do_not_stretch_a_part(trace):
    part = "--since", "12ms", "--until", "14ms"
    assert command_json("stats", "scene.reel", "--by-trace", *part)[0]["span_ns"] == 2 * 10**6


def test_a_request_has_only_its_own_blocks():
    scene = MemoryScene()
    with scene.serving("GET /a", "GET /a", is_async=True):
        with scene.step():
            scene.allocate(MB, "mine")
            scene.wait(1)
        request, scene.request = scene.request, None
        with scene.step():
            scene.allocate(MB, "another")
            scene.wait(1)
        scene.request = request
    assert scene.open().stats(of="allocations", slowest="GET /a")["name"].to_pylist() == ["mine"]


def test_several_traces_add_up_but_for_their_peaks(trace):
    trace.save("copy.reel")
    both = tracereel.open_many(["scene.reel", "copy.reel"]).stats(of="allocations")
    assert numbers(both, "leaked_bytes", "peak_bytes")["keep", 3] == (6 * MB, MB)
    command("merge", "scene.reel", "copy.reel", "-o", "merged.reel")
    merged = tracereel.open("merged.reel").stats(of="allocations")
    assert numbers(merged, "leaked_bytes")["keep", 3] == (6 * MB,)


def test_the_table_ends_with_the_totals_of_all_rows(trace):
    result = command("stats", "scene.reel", "--of", "allocations", "--top", "1")
    assert result.stdout.splitlines()[1].split()[:4] == ["0", "bytes", "14.9", "MB"]
    assert "45.1 MB in all, 16.0 MB were alive at the peak, and 3.2 MB were never" in result.stderr
    assert "--mine" in result.stderr


def test_tracy_keeps_its_pools_and_gains_functions():
    capture = tracereel.open(TRACY)
    pools = capture.stats(of="allocations", by="site")
    assert pools["name"].to_pylist() == ["texture pool", "default"]
    assert "line" not in pools.column_names
    functions = capture.stats(of="memory")
    assert numbers(functions, "total_bytes")["outerWithStack()", None] == (2 * 4096,)
    for name in ("count", "total_bytes", "leaked_bytes"):
        assert sum(functions[name].to_pylist()) == sum(pools[name].to_pylist())
