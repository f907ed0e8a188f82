"""The command, its server's guards and the SQL box, without a browser."""

import gzip
import os
import signal
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from support import TRACEREEL, cli, reserved_port, start, wait_until
from viewing import EPOCH, ask, fetch, serving

import tracereel

ENDLESS = "select sum(hash(i)) from range(1_000_000_000_000) t(i)"


def test_nothing_is_served_without_the_token(url):
    root, token = url.rstrip("/").rsplit("/", 1)
    assert len(token) >= 32
    assert fetch(url)[0] == fetch(url + "outline", {})[0] == 200
    for path in (
        "",
        "outline",
        "favicon.ico",
        f"{token[:-1]}/",
        f"{token}x/",
        f"x/{token}/",
        "%ff",
    ):
        for question in (None, {}):
            assert fetch(f"{root}/{path}", question)[0] == 403
    for route in ("_select", "../outline", "page/viewer.js"):
        assert fetch(url + route, {})[0] == 404


def test_another_host_name_is_refused(url):
    for host in ("localhost:1234", "127.0.0.1"):
        assert fetch(url, Host=host)[0] == 200
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80", ""):
        assert fetch(url, Host=host)[0] == 403


@pytest.mark.parametrize(
    "query",
    [
        "from read_csv('{folder}/secret.csv')",
        "from '{folder}/secret.csv'",
        "from read_text('{folder}/secret.csv')",
        "from glob('{folder}/*')",
        "from query('from read_blob(''{folder}/secret.csv'')')",
        "copy zones to '{folder}/out.csv'",
        "select 1; copy zones to '{folder}/out.csv'",
        "explain analyze copy zones to '{folder}/out.csv'",
        "from enable_logging(storage = 'file', storage_path = '{folder}/out')",
        "export database '{folder}/out'",
        "import database '{folder}'",
        "attach '{folder}/out.db'",
        "load '{folder}/secret.csv'",
        "install '{folder}/secret.csv'",
        "set enable_external_access = true",
        "reset lock_configuration",
        "pragma threads = 1",
        "drop view zones",
    ],
)
def test_sql_touches_no_file_extension_or_setting(url, query, tmp_path):
    Path("secret.csv").write_text("word\nswordfish\n")
    before = os.listdir()
    status, reason = fetch(url + "sql", {"query": query.format(folder=tmp_path)})
    assert status == 400
    assert "swordfish" not in reason
    assert os.listdir() == before


def test_sql_gives_exact_text_and_a_bounded_number_of_rows(url):
    query = "select min(start_ns), sum(start_ns) filter (name = 'run') * 100, null, [1] from zones"
    assert ask(url, "sql", query=query)["rows"] == [[str(EPOCH), str(EPOCH * 100), None, "[1]"]]
    result = ask(url, "sql", query="select i, i from range(5000) t(i) order by 1 desc;")
    assert (len(result["rows"]), result["rows"][0], result["isCut"]) == (1000, ["4999"] * 2, True)
    assert ["zones"] in ask(url, "sql", query="show tables")["rows"]


def test_sql_may_end_with_a_semicolon_and_a_comment(url):
    assert ask(url, "sql", query="select 'é;'; -- select 2;")["rows"] == [["é;"]]


def test_each_trace_of_a_collection_has_processes_of_its_own():
    for path in ("a.reel", "b.reel"):
        with tracereel.Writer(path) as writer:
            writer.zone(writer.track("named", pid=7, process="app"), "f", 0, 5)
    tracereel.open_many("*.reel").save("both")
    with serving("both") as (_, url):
        groups = [lane["group"] for lane in ask(url, "outline", patience=30)["lanes"]]
    assert groups == ["a.reel: app 7", "b.reel: app 10000007"]


def test_a_query_that_is_given_up_stops_running(scene):
    with serving(scene) as (process, url):
        server = psutil.Process(process.pid)
        ask(url, "sql", query="select 1")
        with pytest.raises(TimeoutError):
            fetch(url + "sql", {"query": ENDLESS}, timeout=0.5)

        def rests():
            before = sum(server.cpu_times()[:2])
            time.sleep(0.4)
            return sum(server.cpu_times()[:2]) - before < 0.01

        wait_until(rests)
        assert ask(url, "sql", query="select count(*) from zones")["rows"] == [["27"]]


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


def test_it_binds_loopback_and_ctrl_c_leaves_nothing(scene, port, tmp_path):
    Path("scene.gz").write_bytes(gzip.compress(scene.read_bytes()))
    os.mkdir("temporary")
    with socket.create_server(("127.0.0.1", port)):
        assert "pick another --port" in cli("view", scene, "--port", port, status=2).stderr
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    with serving("scene.gz", "--port", port, env=environment) as (process, url):
        assert urlsplit(url).port == port
        sockets = psutil.Process(process.pid).net_connections()
        assert [s.laddr for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", port)]
        assert process.stderr.readline() == "Serving scene.gz; Ctrl-C ends it.\n"
        with pytest.raises(TimeoutError):
            fetch(url + "sql", {"query": ENDLESS}, timeout=0.3)
        assert os.listdir("temporary")
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
        assert process.stdout.read() == process.stderr.read() == ""
    assert os.listdir("temporary") == []


def test_bad_input_is_an_error_before_any_url(scene):
    Path("cut.reel").write_bytes(scene.read_bytes()[:-200])
    Path("words.txt").write_text("no trace")
    for arguments in (["missing.reel"], ["words.txt"], ["cut.reel", "--strict"]):
        result = cli("view", *arguments, status=2)
        assert (result.stdout, arguments[0] in result.stderr) == ("", True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_record_view_opens_the_browser_and_keeps_the_status(tmp_path, ending):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opening && mv opening opened\n')
    browser.chmod(0o755)
    code = "def work(): pass\nwork(); work(); raise SystemExit(3)"
    environment = os.environ | {"BROWSER": str(browser)}
    process, url = start(TRACEREEL, "record", "--view", "-c", code, env=environment)
    try:
        wait_until(Path("opened").exists)
        assert Path("opened").read_text().strip() == url
        assert ask(url, "sql", query="select count(*) from zones where name = 'work'")["rows"] == [
            ["2"]
        ]
    finally:
        process.send_signal(ending)
        process.communicate(timeout=20)
    assert process.returncode == 3
    assert "add --view" in cli("record", "--port", "1", "-c", "", status=2).stderr
