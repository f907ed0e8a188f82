"""The closing summary of real programs."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
from following import assert_opens_with_findings
from in_process import command, command_json
from scenes import Scene
from support import TRACEREEL, cli, planted, reserved_port, start_recorded, wait_until

from tracereel._cli.summary.answer import answer_lines

EXAMPLES = Path(__file__).parents[2] / "examples"


def summary_of(source, *options, **settings):
    Path("program.py").write_text(source)
    return cli("record", "-o", "run.reel", *options, "program.py", **settings).stderr


def table_of(summary):
    """The rows, by name."""
    header, *lines = re.search(r"^ *self .*?(?=\n[A-Z\n])", summary, re.M | re.S)[0].splitlines()
    rows = (
        dict(zip(header.split(), re.split(r"  +", line.strip()), strict=False)) for line in lines
    )
    return {row.get("name") or row["package"]: row for row in rows}


def seconds(text):
    number, unit = text.split()
    return float(number) * {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}[unit]


def test_a_service_under_uvicorn_ends_with_its_causes():
    pytest.importorskip("fastapi")
    shutil.copy(EXAMPLES / "web.py", "web.py")
    lines = Path("web.py").read_text().splitlines()
    [line] = (n for n, text in enumerate(lines, 1) if "len(order.items)" in text)
    uvicorn = Path(sys.executable).with_name("uvicorn")

    def is_listening():
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    with reserved_port() as port:
        words = TRACEREEL, "record", "-o", "run.reel", "--", uvicorn, "web:app", "--port", str(port)
        process = subprocess.Popen(
            [*words, "--log-level", "error"], stderr=subprocess.PIPE, text=True
        )
        wait_until(is_listening)
    for number in range(20, 40):
        for path in (f"/users/{number}/orders", f"/price/{number}"):
            urlopen(f"http://127.0.0.1:{port}{path}").close()
    process.send_signal(signal.SIGTERM)
    summary = process.communicate(timeout=60)[1]
    # On a slow machine, imports and pauses compete with these for the summary's three places.
    findings = command("explain", "run.reel").stdout
    assert_opens_with_findings(summary, findings)
    assert "GET /users/37/orders" in findings
    assert re.search(rf"SELECT \.\.\. FROM items WHERE .* 300 times, from web.py:{line}", findings)
    assert re.search(r"price \(web.py:\d+\) blocked the event loop .* GET /price/23", findings)
    assert "had been in" not in findings
    assert "abruptly" not in summary
    assert {row["where"].partition(":")[0] for row in table_of(summary).values()} == {"web.py"}


def test_of_four_findings_it_leaves_out_the_query_that_a_slow_request_names():
    scene = Scene()
    for number in range(9):
        with scene.serving("GET /orders", f"GET /orders/{number}"), scene.inside("orders"):
            for _ in range(300 if number == 5 else 1):
                scene.query("SELECT x FROM items WHERE id = ?", 1)
    with scene.inside("asyncio/runners:Runner.run"):
        for handler, ms in (("price", 250), ("stock", 150)):
            with scene.step():
                scene.call(handler, ms)
    slow, price, stock, more, *_ = "\n".join(answer_lines(scene.open())).split("\n\n")
    assert re.search(r"for GET /orders/5.\n.* SELECT .* 300 times, from /app/app.py:7", slow)
    assert price.startswith("price (/app/app.py:5) blocked the event loop for 250 ms")
    assert stock.startswith("stock (/app/app.py:5) blocked the event loop for 150 ms")
    assert more == "`tracereel explain` has 1 more finding."


RECURSIVE = """
import json, sys, threading, time

def descend(depth):
    if depth:
        descend(depth - 1)
    else:
        time.sleep(0.4)
        json.dumps(1)

(idle := threading.Thread(target=threading.Event().wait, daemon=True)).start()
while sys._current_frames()[idle.ident].f_code.co_name != "wait":
    time.sleep(0.001)
began = time.monotonic()
descend(9)
open("took", "w").write(str(time.monotonic() - began))
"""


def test_it_has_own_code_with_recursion_counted_once_and_idle_time_apart():
    summary = summary_of(RECURSIVE)
    assert summary.lstrip().startswith("descend (program.py:4) takes")
    rows = table_of(summary)
    assert list(rows) == ["descend", "<module>"]
    assert rows["descend"]["count"] == "10"
    assert 0.4 <= seconds(rows["descend"]["total"]) <= 1.01 * float(Path("took").read_text())
    assert seconds(re.search(r"threads spent (\S+ \S+) idle", summary)[1]) >= 0.4


def test_without_own_code_it_has_the_packages():
    Path("data.json").write_text(str([[n] for n in range(20_000)]))
    rows = table_of(cli("record", "-o", "run.reel", "-m", "json.tool", "data.json").stderr)
    assert {"json", "argparse"} <= rows.keys()
    times = [seconds(row["self"]) for row in rows.values()]
    assert times == sorted(times, reverse=True)


def test_a_recording_that_cannot_be_read_again_still_has_a_table():
    summary = summary_of(RECURSIVE, "-o", "/dev/null")
    assert next(iter(table_of(summary))) == "descend"


def test_a_long_run_says_to_run_explain():
    summary = summary_of("def f(): pass\nfor _ in range(12_100_000): f()")
    assert table_of(summary)["f"]["count"] == "12,100,000"
    assert summary.endswith("Next: tracereel explain run.reel\n")


def test_a_bug_in_the_findings_leaves_the_exit_status():
    environment = planted("tracereel._analysis.explain.rules.garbage:find")
    summary = summary_of("raise SystemExit(3)", env=environment, status=3)
    assert "The findings are missing" in summary
    assert "Recorded" in summary


def test_garbage_collection_is_found_without_an_option():
    source = """
import gc, time
def keep():
    return [[n] for n in range(300_000)]
def tidy():
    end = time.thread_time() + 0.5
    while time.thread_time() < end:
        gc.collect()
kept = keep()
tidy()
"""
    assert re.search(r"Garbage collection takes .*\n.* began in tidy", summary_of(source))


def test_a_slow_call_is_shown_with_its_recorded_arguments():
    source = "import time\ndef fetch(n): time.sleep(0.4 * (n == 7))\nfor n in range(20): fetch(n)"
    assert 'fetch had the arguments {"n": 7' in summary_of(source, "--args", "fetch")


DEADLOCK = """
import threading, time
first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def transfer():
    with first:
        both.wait()
        second.acquire()
def audit():
    with second:
        both.wait()
        first.acquire()
threads = [threading.Thread(target=f) for f in (transfer, audit)]
for thread in threads:
    thread.start()
time.sleep(1.1)
print("stuck", flush=True)
threads[0].join()
"""


def test_a_deadlock_that_is_killed():
    Path("program.py").write_text(DEADLOCK)
    process, _ = start_recorded("program.py")
    process.terminate()
    summary = process.communicate(timeout=60)[1]
    assert re.search(r"transfer.* and .*audit.* had been in a deadlock .* by SIGTERM", summary)
    stuck = [row for row in command_json("explain", "run.reel") if row["kind"] == "stuck"]
    assert {(row["name"], row["line"]) for row in stuck} == {("transfer", 7)}


ASYNC_DEADLOCK = """
import asyncio
async def refund(lock):
    await lock.acquire()
async def main():
    lock = asyncio.Lock()
    await lock.acquire()
    asyncio.get_running_loop().call_later(1.3, lambda: print("stuck", flush=True))
    await asyncio.create_task(refund(lock))
try:
    asyncio.run(main())
except KeyboardInterrupt:
    pass
"""


def test_tasks_that_hang_until_ctrl_c():
    Path("program.py").write_text(ASYNC_DEADLOCK)
    process, _ = start_recorded("program.py")
    process.send_signal(signal.SIGINT)
    summary = process.communicate(timeout=60)[1]
    assert "awaiting in refund (program.py:3) > asyncio: Lock.acquire" in summary


def test_ctrl_c_skips_findings_that_take_long():
    Path("plant").mkdir()
    Path("plant/sitecustomize.py").write_text("""
import sys, time
if "answerer" in "".join(sys.orig_argv):
    sys.stdin.read()
    open("is_reading", "w").close()
    time.sleep(100)
""")
    Path("program.py").write_text("print('started')\nraise SystemExit(3)")
    process, _ = start_recorded("program.py", env=os.environ | {"PYTHONPATH": "plant"})
    wait_until(Path("is_reading").exists)
    process.send_signal(signal.SIGINT)
    assert "Next: tracereel explain" in process.communicate(timeout=20)[1]
    assert process.returncode == 3
