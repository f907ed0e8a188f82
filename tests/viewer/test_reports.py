"""What a report holds. test_page.py has how it looks."""

import json
import os
import random
import re
from pathlib import Path

from support import cli, python
from viewing import (
    MS,
)

import tracereel


def data_of(path):
    text = Path(path).read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


def test_a_report_stays_small_and_keeps_the_hottest():
    chance = random.Random(1)
    with tracereel.Writer("wide.reel") as writer:
        for number in range(7000):
            name = f"{number} {'界' * 300}"
            writer.zone(f"track {number % 600}", name, number * 100, chance.randrange(1, 50_000))
        writer.zone("track 0", "hottest", 4 * MS, MS)
    with tracereel.open("wide.reel") as trace:
        trace.report("wide.html")
    assert os.path.getsize("wide.html") <= 3_000_000
    data = data_of("wide.html")
    assert data["statistics"]["count"] == 7001
    assert "hottest" in [row["site"]["name"] for row in data["statistics"]["rows"]]
    assert len(data["outline"]["lanes"]) + data["lanesLeftOut"] == 600


def test_a_report_takes_a_part_and_never_replaces_its_input(scene):
    cli("report", scene, "-o", "part.html", "--thread", "main", "--until", "200ms")
    rows = data_of("part.html")["statistics"]["rows"]
    assert {r["site"]["name"]: r["values"][0] for r in rows} == {"run": 1, "step": 2, "load": 2}
    before = scene.read_bytes()
    assert "also the input" in cli("report", scene, "-o", scene, status=2).stderr
    assert scene.read_bytes() == before
    assert "nowhere/x.html" in cli("report", scene, "-o", "nowhere/x.html", status=2).stderr


def test_a_report_of_a_part_says_so(scene):
    cli("report", scene, "-o", "part.html", "--since", "10ms", "--thread", "main")
    assert data_of("part.html")["part"] == "since 10ms; thread main"


def test_the_cell_magic_can_display_the_report():
    code = """
from IPython import InteractiveShell
from IPython.utils.capture import capture_output
shell = InteractiveShell.instance()
shell.display_formatter.active_types = shell.display_formatter.format_types
shell.run_cell("%load_ext tracereel")
with capture_output() as captured:
    shell.run_cell("%%tracereel --view -q -o cell.reel\\ndef my_function(): pass\\nmy_function()")
print(captured.outputs[0].data["text/html"])
"""
    shown = python("-c", code, env=os.environ | {"IPYTHONDIR": "ipython"}).stdout
    assert shown.startswith("<iframe")
    assert "my_function" in shown
