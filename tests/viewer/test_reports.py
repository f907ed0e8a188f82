"""`report`, `diff --html` and the display in a notebook."""

import json
import os
import random
import re
from pathlib import Path

from playwright.sync_api import expect
from support import cli, cli_json, python
from viewing import (
    HOSTILE,
    MS,
    assert_only_text,
    assert_same_as_stats,
    needs_chromium,
    settle,
    table_rows,
)

import tracereel


def data_of(path):
    text = Path(path).read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


@needs_chromium
def test_a_report_stands_alone_and_agrees_with_stats(page, scene):
    cli("report", scene, "-o", "run.html")
    page.context.set_offline(True)
    page.goto(Path("run.html").resolve().as_uri())
    settle(page)
    assert_same_as_stats(table_rows(page.locator(".statistics")), cli_json("stats", scene))
    expect(page.locator(".figures")).to_contain_text("Time span1.00 sZones27")
    expect(page.locator(".timeline")).to_have_attribute("data-zones", "27")
    page.locator(".flame canvas").hover(position={"x": 20, "y": 18 * 3 + 9})
    expect(page.get_by_role("tooltip")).to_contain_text("loadTotal355 ms")
    expect(page.get_by_role("cell", name=HOSTILE).first).to_be_visible()
    assert_only_text(page)


@needs_chromium
def test_a_notebook_shows_the_report_in_a_frame(page, scene):
    with tracereel.open(scene) as trace:
        page.set_content(trace._repr_html_())
    shown = table_rows(page.frame_locator("iframe").locator(".statistics"))
    assert_same_as_stats(shown, cli_json("stats", scene))
    assert_only_text(page)
    assert_only_text(page.frames[1])


@needs_chromium
def test_a_comparison_colours_what_changed(page):
    sides = {"old": {HOSTILE: 200, "faster": 500, "same": 100}}
    sides["new"] = {HOSTILE: 600, "faster": 250, "same": 100}
    for side, lengths in sides.items():
        with tracereel.Writer(f"{side}.reel") as writer:
            for position, (name, ms) in enumerate(lengths.items()):
                writer.zone("main", name, position * 1000 * MS, ms * MS)
    cli("diff", "old.reel", "new.reel", "--html", "diff.html", "--fail-above", "10", status=1)
    page.goto(Path("diff.html").resolve().as_uri())
    changes = [(r["Name"], r["Change"], int(r["Δ Self"])) for r in table_rows(page)]
    assert changes == [
        (HOSTILE, "slower", 400 * MS),
        ("faster", "faster", -250 * MS),
        ("same", "same", 0),
    ]
    expect(page.locator(".figures")).to_contain_text("1 regressionFailed")
    canvas = page.locator(".flame canvas")
    canvas.hover(position={"x": 20, "y": 27})
    expect(page.get_by_role("tooltip")).to_contain_text("200 ms → 600 ms +200.0%")
    redness = canvas.evaluate(
        """(canvas) => [0.45, 0.85, 0.99].map((share) => {
            const pixel = canvas.getContext("2d").getImageData(share * canvas.width, 19, 1, 1).data;
            return pixel[0] - pixel[2];
        })"""
    )
    assert redness[0] > 40 > abs(redness[2]) > -40 > redness[1]
    assert_only_text(page)


def test_a_report_stays_small_and_keeps_the_hottest():
    chance = random.Random(1)
    with tracereel.Writer("wide.reel") as writer:
        for number in range(30_000):
            name = f"{number} {'界' * 300}"
            writer.zone(f"track {number % 600}", name, number * 100, chance.randrange(1, 50_000))
        writer.zone("track 0", "hottest", 4 * MS, MS)
    with tracereel.open("wide.reel") as trace:
        trace.report("wide.html")
    assert os.path.getsize("wide.html") <= 3_000_000
    data = data_of("wide.html")
    assert data["statistics"]["count"] == 30_001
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
