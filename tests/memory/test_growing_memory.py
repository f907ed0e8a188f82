"""The finding `memory`."""

import sysconfig
from pathlib import Path

import pytest
from explain.following import follow_json
from explain.scenes import of_kind
from memory_scenes import MB, MemoryScene
from support import cli

ROUNDS = 200


def findings(each_round, scene=None):
    scene = scene or MemoryScene()
    with scene.inside("<module>"):
        for number in range(ROUNDS):
            with scene.inside("handle"):
                each_round(scene, number)
                scene.wait(10)
    return of_kind(scene.explain(), "memory")


def leak(scene, number):
    with scene.inside("remember"):
        scene.allocate(MB // 2, "numpy/core:ones", "remember", "handle", line=12)
    with scene.inside("scratch"):
        block = scene.allocate(500 * MB, "scratch", "handle")
        scene.wait(1)
        scene.free(block)


def test_a_leak_is_the_own_line_that_called_the_library():
    [found] = findings(leak)
    assert (found["name"], found["file"], found["line"]) == ("remember", "/app/app.py", 12)
    assert "100.0 MB of what it allocated was never freed" in found["text"]
    assert "500.0 kB for each of 200 calls" in found["text"]
    assert follow_json(found)[0]["name"] == "remember"


def test_a_leak_that_begins_after_a_load():
    def work(scene, number):
        scene.allocate(MB, "load" if number < 80 else "handle")

    assert [found["name"] for found in findings(work)] == ["handle"]


def test_a_leak_after_imports_that_take_most_of_the_run():
    def work(scene, number):
        if not number:
            scene.allocate(100_000, "<module>")
            with scene.importing("pandas"):
                scene.wait(20_000)
        scene.allocate(MB, "handle")

    assert [found["name"] for found in findings(work)] == ["handle"]


def test_one_block_that_is_resized_and_freed_at_the_end():
    blocks = []

    def append(scene, number):
        if blocks:
            scene.free(blocks.pop())
        if number < ROUNDS - 1:
            blocks.append(scene.allocate((number + 1) * MB, "handle"))

    [found] = findings(append)
    assert "freed only at the end" in found["text"]


def cache_that_fills(scene, number, cache=[]):  # noqa: B006
    del cache[number:]
    cache.append(scene.allocate(MB, "handle"))
    if number >= 80:
        scene.free(cache[number - 80])


def batches(scene, number, batch=[]):  # noqa: B006
    while batch and number % 50 == 0:
        scene.free(batch.pop())
    batch.append(scene.allocate(MB, "handle"))


@pytest.mark.parametrize(
    "healthy",
    [
        cache_that_fills,
        batches,
        lambda scene, n: n < 120 and scene.allocate(MB, "handle"),
        lambda scene, n: n > 170 and scene.allocate(MB, "handle"),
        lambda scene, n: n < 170 and scene.allocate(MB, "<module>"),
        lambda scene, n: n in (1, 100, 190) and scene.allocate(50 * MB, "handle"),
        lambda scene, n: scene.allocate(20_000, "handle"),
        lambda scene, n: scene.allocate(
            MB, "pandas:<module>", "<frozen importlib._bootstrap>:_find_and_load", "handle"
        ),
    ],
    ids=["cache", "batches", "load", "result", "one call", "three steps", "little", "imports"],
)
def test_healthy_memory_is_no_finding(healthy):
    def with_a_start(scene, number):
        if not number:
            scene.allocate(100_000, "<module>")
        healthy(scene, number)

    assert findings(with_a_start) == []


def test_a_comprehension_leaks_for_its_function():
    def work(scene, _):
        scene.allocate(MB, "handle")
        scene.allocate(MB, "handle.<locals>.<listcomp>")

    [found] = findings(work)
    assert (found["name"], "processes" in found["text"]) == ("handle", False)


def test_one_loop_that_leaks_for_the_whole_run():
    [found] = findings(lambda scene, _: scene.allocate(MB, "<module>"))
    assert found["name"] == "<module>"


def test_a_server_is_judged_by_its_requests_and_not_by_its_idle_time():
    scene = MemoryScene()
    for _ in range(100):
        with scene.serving("GET /", "GET /"), scene.inside("view"):
            scene.allocate(MB, "view")
            scene.wait(1)
    scene.call("selectors:EpollSelector.select", 5_000)
    assert [found["name"] for found in of_kind(scene.explain(), "memory")] == ["view"]


def test_workers_with_the_same_leak_are_one_finding():
    scene = MemoryScene()
    for _ in range(ROUNDS):
        for worker in ("process 2: MainThread", "process 3: MainThread"):
            scene.on(worker)
            scene.allocate(MB, "job")
            scene.call("job", 1)
    [found] = of_kind(scene.explain(), "memory")
    assert "in 2 processes" in found["text"]


def test_metrics_alone_suggest_allocations():
    def growing(scene, number):
        scene.measure((20 + number) * MB)

    def importing(scene, number):
        growing(scene, number)
        with scene.importing(f"module{number}"):
            scene.wait(1)

    [found] = findings(growing, MemoryScene(metrics=True))
    assert "--allocations" in found["text"]
    [unseen] = findings(growing, MemoryScene(metrics=True, allocations=True))
    assert "mmap" in unseen["text"]
    assert findings(lambda s, n: growing(s, min(n, 100)), MemoryScene(metrics=True)) == []
    assert findings(importing, MemoryScene(metrics=True)) == []


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="it needs the GIL")
def test_the_closing_summary_names_a_real_leak():
    Path("leak.py").write_text("""import time
cache = {}
def remember(key): cache[key] = b"x" * 200_000
def scratch(): time.sleep(0.003); return len(b"y" * 5_000_000)
began = time.monotonic()
while len(cache) < 200:
    scratch()
    # It keeps up with the clock, so that a pause of the machine does not end the growth.
    while len(cache) < 300 * (time.monotonic() - began): remember(len(cache))
""")
    summary = cli("record", "--allocations", "leak.py").stderr
    assert "Memory keeps growing: remember (leak.py:3)" in summary
    assert summary.count("Memory keeps growing") == 1
