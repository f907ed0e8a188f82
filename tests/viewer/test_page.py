"""The viewer's page and the reports, in Chromium. They are in one file to share its start."""

import json
import re
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect
from sampled_traces import sampled_trace
from support import DATA, cli, record
from viewing import (
    EPOCH,
    HOSTILE,
    MS,
    assert_only_text,
    assert_same_as_stats,
    fetch,
    needs_chromium,
    serving,
    serving_with_a_bug,
    settle,
    table_rows,
)

import tracereel

pytestmark = needs_chromium
expect.set_options(timeout=30_000)
ROW = 18


def stats_of(path, **part):
    with tracereel.open(path) as trace:
        return trace.stats(**part).to_pylist()


def visit(page, url):
    page.goto(url)
    settle(page)


def point(page, lane, share, row=0, above=0):
    """On a lane's row of zones, at a share of the width. `above` is the height of its marks."""
    canvas = page.locator(".lanes canvas").bounding_box()
    header = page.locator(".header", has=page.locator(f".name:text-is({lane!r})")).bounding_box()
    return canvas["x"] + share * canvas["width"], header["y"] + above + ROW * row + 11


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    settle(page)


def in_address(page, name, before=None):
    """Its numbers, once they are no longer those `before`."""
    old = before and "_".join(map(str, before))
    page.wait_for_function(
        "([n, old]) => ![null, old].includes(new URLSearchParams(location.hash.slice(1)).get(n))",
        arg=[name, old],
    )
    # It may be from the middle of a gesture. A timer fires after the page's earlier, shorter one.
    page.evaluate("() => new Promise((resolve) => setTimeout(resolve, 81))")
    return list(map(int, parse_qs(page.evaluate("location.hash")[1:])[name][0].split("_")))


def colors(page, x, y, width=1):
    """Of the lanes' canvas, from a point of the page to the right."""
    return page.locator(".lanes canvas").evaluate(
        """(canvas, [x, y, width]) => {
            const box = canvas.getBoundingClientRect();
            const { data } = canvas.getContext("2d").getImageData(x - box.x, y - box.y, width, 1);
            return [...new Uint32Array(data.buffer)];
        }""",
        [x, y, width],
    )


def test_a_recording_shows_every_zone_and_the_numbers_of_stats(page):
    Path("app.py").write_text("def fib(n):\n  return n if n < 2 else fib(n-1) + fib(n-2)\nfib(23)")
    record("app.py")
    stats = stats_of("run.reel")
    with serving("run.reel") as (_, url):
        page.set_viewport_size({"width": 1300, "height": 1000})
        visit(page, url)
        zones = str(sum(row["count"] for row in stats))
        expect(page.locator(".timeline")).to_have_attribute("data-zones", zones)
        assert_same_as_stats(table_rows(page.locator(".statistics")), stats)
        page.get_by_role("cell", name="fib", exact=True).click()
        expect(page.locator(".inspector .site")).to_contain_text("92,735 calls")  # 2 F(24) - 1
        expect(page.locator(".code .here")).to_have_text("1def fib(n):")


def test_zooming_and_panning_and_a_reload(page, url):
    visit(page, url)
    page.mouse.move(*point(page, "main", 0.8))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -554)
    page.keyboard.up("Control")
    start, end = view = in_address(page, "view")
    assert end - start == pytest.approx(250 * MS, rel=0.01)
    assert start + 0.8 * (end - start) == pytest.approx(800 * MS, rel=0.01)
    for key, moves in {"a": (-1, -1), "d": (1, 1), "w": (1, -1), "s": (-1, 1)}.items():
        page.keyboard.press(key)
        old, view = view, in_address(page, "view", view)
        assert all(sign * (b - a) > 0 for sign, a, b in zip(moves, old, view, strict=True))
    page.keyboard.down("Shift")
    drag(page, point(page, "main", 0.2), point(page, "main", 0.7))
    page.keyboard.up("Shift")
    old, view = view, in_address(page, "view", view)
    assert old[0] - view[0] == pytest.approx((old[1] - old[0]) / 2, rel=0.02)

    page.mouse.click(*point(page, "main", 0.5))
    expect(page.locator(".zone h2")).to_have_text("run")
    page.wait_for_url(re.compile("zone="))
    before = page.locator(".ruler canvas").screenshot()
    page.reload()
    settle(page)
    expect(page.locator(".zone h2")).to_have_text("run")
    assert page.locator(".ruler canvas").screenshot() == before

    box = page.locator(".overview canvas").bounding_box()
    drag(page, *((box["x"] + share * box["width"], box["y"] + 9) for share in (0.1, 0.2)))
    assert in_address(page, "view", view) == pytest.approx([100 * MS, 200 * MS], rel=0.02)


def test_hovering_and_clicking_give_a_zones_details(page, url):
    visit(page, url)
    at = point(page, "main", 0.62, row=2)
    page.mouse.move(*at)
    for text in ("load", "70.0 ms", "601.000\u202f000 ms", "part 6.csv", "app.py:9"):
        expect(page.get_by_role("tooltip")).to_contain_text(text)
    page.mouse.click(*at)
    for text in (str(2**63 - 7), str(EPOCH + 601 * MS), "part 6.csv", "app.py:9"):
        expect(page.locator(".zone")).to_contain_text(text)
    page.mouse.click(*point(page, "worker", 0.85, above=24))
    expect(page.locator(".zone")).to_contain_text("at least 100 ms: it never ended")


def test_marks_plots_and_overlapping_zones_can_all_be_pointed_at(page, url):
    visit(page, url)
    places = {
        "Off the CPU: preempted": point(page, "worker", 0.15, above=-4),
        "disk is full": point(page, "worker", 0.9, above=8),
        "Duration100 ms": point(page, "tick", 0.35),
        "Value49": point(page, "depth", 0.75),
    } | {f"copy {k}": point(page, "queue", 0.3, row=k) for k in range(3)}
    for text, place in places.items():
        page.mouse.move(*place)
        expect(page.get_by_role("tooltip")).to_contain_text(text)
        assert colors(page, place[0], place[1] + (20 if "Value" in text else 0)) != [0]


def test_a_range_recomputes_the_table_and_the_flame_graph(page, url, scene):
    visit(page, url)
    drag(page, point(page, "main", 0.13), point(page, "main", 0.47, row=1))
    since, until = (f"{ns}ns" for ns in in_address(page, "range"))
    stats = stats_of(scene, since=since, until=until, thread="main")
    table = page.locator(".statistics")
    assert_same_as_stats(table_rows(table), stats)
    for order in (["load", "run", "step"], ["step", "run", "load"]):
        table.get_by_role("button", name="Name").click()
        assert [row["Name"] for row in table_rows(table)] == order

    page.get_by_role("tab", name="Flame graph").click()
    settle(page)
    # Of about 340 ms, `load` has the 20, 25 and 30 ms of steps 2 to 4.
    for turn, x, row, name, text in (
        ("Top-down", 0.1, 3, "load", "Total75.0 ms"),
        ("Bottom-up", 0.9, 1, "load", "Self75.0 ms"),
        ("Bottom-up", 0.9, 2, "step", "Through this caller75.0 ms"),
    ):
        page.get_by_role("button", name=turn).click()
        settle(page)
        box = page.locator(".flame canvas").bounding_box()
        page.mouse.move(box["x"] + x * box["width"], box["y"] + ROW * row + 9)
        expect(page.get_by_role("tooltip")).to_contain_text(name + text)


def assert_sampled_flames(page):
    """The main thread's 1 s comes first. Of its running 800 ms, `parse` has 500 and `load` 300."""
    for source, x, row, text in (
        ("Samples", 0.1, 1, "mainTotal1.00 s (69.0%)Self0 ns (0.0%)Waiting200 ms"),
        ("Samples that ran", 0.8, 2, "loadTotal300 ms"),
        ("Samples that ran", 0.8, 5, "Source/usr/lib/libz.so.1"),
    ):
        page.get_by_role("button", name=source, exact=True).click()
        settle(page)
        canvas = page.locator(".flame canvas")
        canvas.hover(position={"x": x * canvas.bounding_box()["width"], "y": ROW * row + 9})
        expect(page.get_by_role("tooltip")).to_contain_text(text)


def test_flame_graphs_of_samples_and_hot_lines(page):
    sampled_trace("job.reel").report("job.html")
    with serving("job.reel") as (_, url):
        visit(page, url)
        page.get_by_role("tab", name="Flame graph").click()
        assert_sampled_flames(page)
    page.goto(Path("job.html").absolute().as_uri())
    assert_sampled_flames(page)
    first, second, *_ = table_rows(page.get_by_role("region", name="Hot lines"))
    assert (first["Source"], first["Mostly for"]) == ("/app/job.py:21", "gil")
    assert (first["Running"], first["Waiting"]) == (str(450 * MS), str(400 * MS))
    assert (second["Name"], second["Self"]) == ("unpack", str(300 * MS))


def test_a_report_without_zones_opens_on_its_samples(page):
    sampled_trace("job.reel", with_zones=False).report("job.html")
    page.goto(Path("job.html").absolute().as_uri())
    chosen = page.get_by_role("button", name="Samples", exact=True)
    expect(chosen).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".flame canvas")).to_be_visible()


def test_a_site_shows_its_histogram_and_its_slowest_call(page, url):
    visit(page, url)
    page.get_by_role("cell", name="load", exact=True).click()
    expect(page.locator(".zone")).to_contain_text("part 6.csv")
    start, end = in_address(page, "view")
    assert 550 * MS < start < 601 * MS < 671 * MS < end < 720 * MS
    titles = page.locator(".bars div").evaluate_all("(bars) => bars.map((bar) => bar.title)")
    assert sum(int(title.split()[0]) for title in titles) == 10


def test_search_goes_forwards_backwards_and_round(page, url):
    visit(page, url)
    page.keyboard.press("/")
    page.keyboard.type(".CSV")
    for key, k in (("Enter", 0), ("Enter", 1), ("Shift+Enter", 0), ("Shift+Enter", 9)):
        page.keyboard.press(key)
        expect(page.locator(".search output")).to_have_text(f"{k + 1} of 10")
        expect(page.locator(".zone")).to_contain_text(f"part {k}.csv")
    for text, count in (("disk", "1 of 1"), ("nothing like it", "No match")):
        page.locator(".search input").fill(text)
        page.get_by_role("button", name="Next match").click()
        expect(page.locator(".search output")).to_have_text(count)
    expect(page.locator(".zone h2")).to_have_text("disk is full")


def test_sql_rows_are_exact_and_lead_to_the_timeline(page, url):
    visit(page, url + "#tab=sql")

    def run(query):
        page.get_by_role("textbox", name="SQL").fill(query)
        page.keyboard.press("Control+Enter")

    run("select name, start_ns, dur_ns from zones where name like 'copy%' order by 2")
    starts = [row["start_ns"] for row in table_rows(page.locator(".result"))]
    assert starts == [str(EPOCH + ms * MS) for ms in (100, 150, 200)]
    page.get_by_role("cell", name="copy 2").click()
    expect(page.locator(".zone h2")).to_have_text("copy 2")
    run("from instants")
    page.get_by_role("cell", name="disk is full").click()
    expect(page.locator(".zone h2")).to_have_text("disk is full")
    run("select nonsense from zones")
    expect(page.locator(".result [role=alert]")).to_contain_text("nonsense")
    run("select sum(hash(i)) from range(1_000_000_000_000) t(i)")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".result")).to_have_text("The query was stopped.")
    run("select 6 * 7 as answer")
    assert table_rows(page.locator(".result")) == [{"answer": "42"}]


def test_lanes_collapse_and_pin_and_the_look_changes(page, url):
    visit(page, url)
    header = page.locator(".header", has_text="main")
    height = header.bounding_box()["height"]
    page.get_by_role("button", name="Collapse main").click()
    expect(page.get_by_role("button", name="Expand main")).to_be_visible()
    assert header.bounding_box()["height"] < height - ROW
    page.locator(".header", has_text="queue").hover()
    page.get_by_role("button", name="Pin queue").click()
    page.get_by_role("button", name="Collapse app 7").click()
    page.wait_for_url(re.compile("closed=group"))
    page.reload()
    expect(page.locator(".pinned .name")).to_have_text(["queue"])
    expect(page.locator(".lanes .name")).to_have_text(["Whole trace", "tick", "app 7"])
    expect(page.locator(".timeline")).to_have_attribute("data-zones", "4")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Zoom in and out")


def test_a_hostile_name_is_only_text(page, url):
    visit(page, url)
    page.mouse.move(*point(page, "queue", 0.7))
    expect(page.get_by_role("tooltip").get_by_text(HOSTILE)).to_have_count(5)
    page.get_by_role("cell", name=HOSTILE).first.click()
    expect(page.locator(".site h2")).to_have_text(HOSTILE)
    expect(page.locator(".zone h2")).to_have_text(HOSTILE)
    page.keyboard.press("3")
    page.get_by_role("button", name="Run").click()
    assert HOSTILE in [row["name"] for row in table_rows(page.locator(".result"))]
    expect(page.locator(".group .name").last).to_have_text(f"{HOSTILE} 8")
    assert_only_text(page)


def test_a_rare_short_zone_shows_in_a_crowd_and_a_flow_as_an_arrow(page):
    events = [{"ph": "X", "name": "tick", "tid": 1, "ts": 10 * i, "dur": 9} for i in range(30_000)]
    events += [
        {"ph": "X", "name": "rare", "tid": 1, "ts": 100_009.2, "dur": 0.01},
        {"ph": "X", "name": "far", "tid": 2, "ts": 250_000, "dur": 40_000},
        {"ph": "s", "name": "go", "cat": "c", "id": 1, "tid": 1, "ts": 150_001},
        {"ph": "f", "name": "go", "cat": "c", "id": 1, "tid": 2, "ts": 250_001, "bp": "e"},
    ]
    names = [
        {"ph": "M", "name": "thread_name", "tid": t, "args": {"name": f"t{t}"}} for t in (1, 2)
    ]
    Path("t.json").write_text(json.dumps([event | {"pid": 1} for event in events + names]))
    with serving("t.json") as (_, url):
        visit(page, url)
        x, y = point(page, "t1", 1 / 3)
        near = colors(page, x - 4, y, 9)
        (odd,) = {color for color in near if color != near[0]}
        page.mouse.click(x - 4 + near.index(odd) + 0.5, y)
        expect(page.locator(".zone h2")).to_have_text("rare")
        between = (*point(page, "t1", 0.55, above=16), 250)
        with_arrow = colors(page, *between)
        page.keyboard.press("l")
        settle(page)
        assert sum(map(bool, colors(page, *between))) < sum(map(bool, with_arrow))


def test_thousands_of_tracks_and_a_very_deep_stack(page):
    with tracereel.Writer("wide.reel") as writer:
        for depth in range(20_000):
            writer.zone("deep", "bottom" if depth == 19_999 else "down", depth, 50_000 - 2 * depth)
        for number in range(3000):
            writer.zone(f"task {number}", f"job {number}", number, 900)
    with serving("wide.reel") as (_, url):
        visit(page, url)
        for text, lane in (("bottom", "deep"), ("job 2999", "task 2999")):
            page.locator(".search input").fill(text)
            page.keyboard.press("Enter")
            expect(page.locator(".zone h2")).to_have_text(text)
            settle(page)
            expect(page.locator(".header").get_by_text(lane, exact=True)).to_be_in_viewport()
            assert 0 < int(page.locator(".timeline").get_attribute("data-zones")) < 100
            assert page.locator(".header").count() < 100


def test_empty_damaged_and_gone(page):
    with tracereel.Writer("empty.reel"):
        pass
    with serving("empty.reel") as (_, url):
        visit(page, url)
        expect(page.get_by_text("This trace has nothing to draw")).to_be_visible()
        expect(page.get_by_text("There are no zones here")).to_be_visible()
    data = (DATA / "version-1.reel").read_bytes()
    Path("cut.reel").write_bytes(data[: len(data) * 3 // 4])
    with serving("cut.reel") as (_, url):
        visit(page, url)
        page.get_by_role("button", name=re.compile(r"\d+ gaps?")).click()
        expect(page.locator(".losses")).to_contain_text("the file is cut short")
    page.keyboard.press("w")
    expect(page.locator(".banner")).to_contain_text("The server has stopped")


def test_the_page_shows_a_bug_even_where_it_passes_over_failures(scene, page):
    with serving_with_a_bug(scene, "_viewer.details", "details") as (url, _):
        fetch(url + "outline", {"patience": 30})
        page.goto(url + "#zone=zones_0_0")
        page.locator(".banner", has_text="its traceback is in").wait_for()


def test_a_report_stands_alone_and_agrees_with_stats(page, scene):
    cli("report", scene, "-o", "run.html")
    page.context.set_offline(True)
    page.goto(Path("run.html").resolve().as_uri())
    settle(page)
    assert_same_as_stats(table_rows(page.locator(".statistics")), stats_of(scene))
    expect(page.locator(".figures")).to_contain_text("Time span1.00 sZones27")
    expect(page.locator(".timeline")).to_have_attribute("data-zones", "27")
    page.locator(".flame canvas").hover(position={"x": 20, "y": 18 * 3 + 9})
    expect(page.get_by_role("tooltip")).to_contain_text("loadTotal355 ms")
    expect(page.get_by_role("cell", name=HOSTILE).first).to_be_visible()
    assert_only_text(page)


def test_a_notebook_shows_the_report_in_a_frame(page, scene):
    with tracereel.open(scene) as trace:
        page.set_content(trace._repr_html_())
    shown = table_rows(page.frame_locator("iframe").locator(".statistics"))
    assert_same_as_stats(shown, stats_of(scene))
    assert_only_text(page)
    assert_only_text(page.frames[1])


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
    expect(page.locator(".causes > li").first).to_contain_text("itself ran longer (+400 ms)")
    assert_only_text(page)


def test_a_comparison_leads_with_causes_and_ignores_a_stray_run(page):
    def write(path, helpers, steady_ms):
        Path(path).parent.mkdir(exist_ok=True)
        with tracereel.Writer(path) as writer:
            writer.zone("one", "main", 0, (helpers * 10 + 4) * MS)
            writer.zone("one", "dedupe", MS, (helpers * 10 + 2) * MS)
            for number in range(helpers):
                writer.zone("one", HOSTILE, (2 + number * 10) * MS, 10 * MS)
            writer.zone("two", "steady", 0, steady_ms * MS)

    for number in range(5):
        write(f"old/{number}.reel", 10, 100)
        write(f"new/{number}.reel", 30, 9000 if number == 2 else 100)
    cli("diff", "old", "new", "--html", "diff.html", "--fail-above", "10", "--jobs", "1", status=1)
    page.goto(Path("diff.html").resolve().as_uri())
    expect(page.locator(".figures")).to_contain_text("1 cause of 3 regressions")
    expect(page.locator(".causes > li")).to_have_count(1)
    page.get_by_text("1 caller changed with it").click()
    expect(page.locator(".causes details[open] li")).to_contain_text("main 104 ms → 304 ms")
    causes = [(row["Name"], row["Cause"]) for row in table_rows(page)]
    assert causes == [("dedupe", "dedupe"), (HOSTILE, "dedupe"), ("main", "dedupe"), ("steady", "")]
    redness = page.locator(".flame canvas").evaluate(
        """(canvas) => [0.7, 0.99].map((share) => {
            const pixel = canvas.getContext("2d").getImageData(share * canvas.width, 19, 1, 1).data;
            return pixel[0] - pixel[2];
        })"""
    )
    assert redness[0] > 40 > abs(redness[1])
    assert_only_text(page)
