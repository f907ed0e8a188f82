"""Running `tracereel view`, asking it, and driving its page."""

import json
import os
import shutil
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from support import TRACEREEL, start

import tracereel

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
needs_chromium = pytest.mark.skipif(
    not CHROMIUM, reason="the viewer's page is not tested: install Chromium, or set CHROMIUM"
)
HOSTILE = "</script><img src=x onerror=window.hacked=1>"
#: Too large for a JavaScript number to hold its last digits.
EPOCH = 1_700_000_000_123_456_789
MS = 1_000_000
_WITH_A_BUG = """
import importlib, sys
from tracereel._cli.main import main

def planted(*arguments, **keywords):
    raise {error}("planted")

setattr(importlib.import_module("tracereel.{module}"), "{name}", planted)
main()
"""
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def write_scene(path):
    """One second. `step` k is 100 ms long, and its `load` takes 10 + 5k ms, or 70 ms in the 7th."""
    with tracereel.Writer(path) as writer:
        main, worker = (writer.track(n, pid=7, process="app") for n in ("main", "worker"))
        queue = writer.track("queue", kind="gpu", pid=8, process=HOSTILE)
        writer.zone(main, "run", EPOCH, 1000 * MS)
        for k in range(10):
            at = EPOCH + k * 100 * MS
            writer.zone(main, "step", at, 100 * MS, file="app.py", line=3)
            length = (70 if k == 6 else 10 + 5 * k) * MS
            details = {"text": f"part {k}.csv", "args": {"id": 2**63 - 1 - k}}
            writer.zone(main, "load", at + MS, length, file="app.py", line=9, **details)
            writer.frame("tick", at, 100 * MS)
            writer.counter(worker, "depth", at, k * k)
        writer.zone(worker, "wait", EPOCH + 100 * MS, 200 * MS)
        writer.zone(worker, "stuck", EPOCH + 800 * MS, None)
        writer.switch(worker, EPOCH + 120 * MS, 100 * MS, cpu=1, preempted=True)
        writer.instant(worker, "disk is full", EPOCH + 900 * MS, level="error")
        for k in range(3):
            writer.zone(queue, f"copy {k}", EPOCH + (100 + 50 * k) * MS, 300 * MS)
        texts = dict.fromkeys(("text", "file", "category"), HOSTILE)
        writer.zone(queue, HOSTILE, EPOCH + 600 * MS, 300 * MS, args={HOSTILE: HOSTILE}, **texts)
    return path


@contextmanager
def serving(*arguments, **options):
    """The process and its URL."""
    process, url = start(TRACEREEL, "view", "--no-browser", *arguments, **options)
    try:
        yield process, url
    finally:
        process.terminate()
        process.communicate(timeout=20)


@contextmanager
def serving_with_a_bug(scene, module, name, error="KeyError"):
    code = _WITH_A_BUG.format(module=module, name=name, error=error)
    environment = os.environ | {"TMPDIR": os.getcwd()}
    process, url = start(sys.executable, "-c", code, "view", "--no-browser", scene, env=environment)
    said = []
    try:
        yield url, said
    finally:
        process.terminate()
        said += process.communicate(timeout=20)[1].splitlines()


def fetch(url, question=None, timeout=60, **headers):
    """The status and the body."""
    data = None if question is None else json.dumps(question).encode()
    try:
        with _OPENER.open(urllib.request.Request(url, data, headers), timeout=timeout) as response:
            return response.status, response.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def ask(url, route, **question):
    status, body = fetch(url + route, question)
    assert status == 200, body
    return json.loads(body)


def settle(page):
    """Until every answer has come and is drawn."""
    page.wait_for_function(
        """async () => {
            for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame);
        }"""
    )
    page.locator(".timeline[aria-busy=false]").wait_for()
    page.locator("[aria-busy=true], .top .loading").first.wait_for(state="detached")


def table_rows(scope):
    """Each cell's exact value, which is its title, by its column's heading."""
    scope.locator("tbody tr").first.wait_for()
    return scope.locator("table").evaluate(
        """(table) => {
            const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
            return [...table.tBodies[0].rows].map((row) =>
                Object.fromEntries([...row.cells].map((cell, i) => [names[i], cell.title])));
        }"""
    )


def assert_same_as_stats(shown, stats):
    titles = {"Self": "self_ns", "Total": "outer_ns", "Calls": "count", "Max": "max_ns"}
    titles |= {"Median": "p50_ns", "Name": "name"}
    assert stats
    assert sorted([row[title] for title in titles] for row in shown) == sorted(
        [str(row[name]) for name in titles.values()] for row in stats
    )


def assert_only_text(page):
    assert page.locator("img").count() == 0
    assert page.evaluate("window.hacked") is None
