"""Requests under the real frameworks and servers. The client's answers are the expected values."""

import signal
import socket
from collections import Counter

import pytest
from serving import (
    APPS,
    assert_has_the_answers,
    assert_keeps_the_secret,
    assert_work_is_owned,
    by_start,
    line_of,
    origin,
    record_app,
    requests_by_path,
    serving,
    work_of,
)
from support import OUTPUT, assert_nested, end_of, zones_named

MEETINGS = "/meet/a", "/meet/b", "/meet/c"
FASTAPI_ROUTES = {
    "/users/3/orders": "/users/{user}/orders",
    "/users/x/orders": "/users/{user}/orders",
    "/spreads": "/spreads",
    "/starts-a-task": "/starts-a-task",
    "/streams": "/streams",  # An application returns a little after its response.
    "/uses-the-task": "/uses-the-task",
    "/later": "/later",
    "/calls-itself": "/calls-itself",
    "/v1/inner/a": "/v1/inner/{name}",
    "/v1/plain/a": "/v1/plain/{name}",
    "/shops/a/items/1": "/shops/{shop}/items/{item:int}",
    "/shops/a/missing": None,
    "/raw/a/b": "/raw/{path}",
    "/old/a": "/old/<name>",
    "/missing": None,
    "/fails": "/fails",  # last, since the server then closes the connection
}
# The second has the other hook, and leaves out all the code that gives context.
OPTIONS = {"default": (), "filtered": ("--include", "marks", "--c-calls", "--max-depth", "3")}


def queries_of(trace, path):
    request = requests_by_path(trace)[path]
    return [query for query in by_start(trace.queries) if query["request"] == request["id"]]


def ask_in_a_pipeline(server, *paths):
    """The server starts each request while it is still sending the last one's response."""
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        lines = [f"GET {path} HTTP/1.1\r\nHost: a\r\n" for path in paths]
        connection.sendall(("\r\n".join(lines) + "Connection: close\r\n\r\n").encode())
        assert connection.makefile("rb").read().count(b"200 OK") == len(paths)


@pytest.fixture(scope="module", params=OPTIONS)
def fastapi(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fastapi")
    command = "-m uvicorn fastapi_app:app --port PORT"
    with serving(folder, command, *OPTIONS[request.param]) as server:
        server.ask(*FASTAPI_ROUTES)
        server.ask("/refuses", method="POST")
        server.ask_at_once(*MEETINGS)
        server.ask_at_once("/threads/a", "/threads/b")
        ask_in_a_pipeline(server, "/shops/b/items/1", "/shops/b/items/2")
        server.ask("/cancelled")
        server.answers.pop()
    return server


def test_fastapi_requests(fastapi):
    routes = FASTAPI_ROUTES | dict.fromkeys(MEETINGS, "/meet/{name}") | {"/refuses": "/refuses"}
    routes |= dict.fromkeys(["/threads/a", "/threads/b"], "/threads/{name}")
    assert_has_the_answers(fastapi, routes)
    assert {status for *_, status in fastapi.answers} == {200, 202, 404, 418, 422, 500}
    others = {"/shops/b/items/1", "/shops/b/items/2", "/cancelled", "/users/0/orders"}
    assert requests_by_path(fastapi.trace).keys() - routes.keys() == others
    assert_keeps_the_secret(fastapi.trace.path)


def test_fastapi_work(fastapi):
    assert_work_is_owned(fastapi.trace, marks=33)


def test_an_async_request_has_its_true_length(fastapi):
    requests = requests_by_path(fastapi.trace)
    for path in (*MEETINGS, "/streams"):
        steps = [work for work in work_of(fastapi.trace, requests[path]) if work["task"]]
        on_the_loop = [step for step in steps if step["track"] == requests[path]["track"]]
        assert requests[path]["dur_ns"] >= 50e6
        assert requests[path]["dur_ns"] > sum(step["dur_ns"] for step in on_the_loop)


def test_tasks_are_told_apart(fastapi):
    work = work_of(fastapi.trace, requests_by_path(fastapi.trace)["/spreads"])
    marks = [row for row in fastapi.trace.instants.to_pylist() if row["name"] == "/spreads"]
    tasks = Counter(
        stretch["task"]
        for mark in marks
        for stretch in work
        if stretch["track"] == mark["track"]
        and stretch["start_ns"] <= mark["ts_ns"] < end_of(stretch)
    )
    assert tasks.pop(None) == 2, "the jobs in threads"
    assert list(tasks.values()) == [2, 2], "each child's two steps"
    assert work[0]["task"] not in tasks


def test_a_cancelled_request_has_no_status(fastapi):
    request = requests_by_path(fastapi.trace)["/cancelled"]
    assert (request["route"], request["status"], request["finished"]) == ("/cancelled", None, True)


def test_fastapi_statements(fastapi):
    queries = queries_of(fastapi.trace, "/users/3/orders")
    assert [(query["text"], origin(query)) for query in queries] == 3 * [
        ("select ?", line_of("fastapi_app", "sync statement"))
    ]
    for path in MEETINGS:
        (query,) = queries_of(fastapi.trace, path)
        assert origin(query) == line_of("fastapi_app", "async statement")


DJANGO_ROUTES = {
    "/": "/",
    "/users/3/orders": "/users/<int:user>/orders",
    "/waits": "/waits",
    "/streams": "/streams",
    "/spreads/1": r"/spreads/(?P<number>\d)$",
    "/spreads/2": r"/spreads/(?P<number>\d)$",
    "/fails": "/fails",
    "/missing": None,
}
# A worker that is just starting misses the signal to end, and is killed after that timeout.
GUNICORN = "-m gunicorn --no-control-socket --graceful-timeout 8 --bind 127.0.0.1:PORT"
DJANGO_SERVERS = {
    "runserver": f"{APPS}/django_app.py runserver --noreload 127.0.0.1:PORT",
    "gunicorn": f"{GUNICORN} --preload --workers 2 --max-requests 3 django_app:wsgi",
    "uvicorn": "-m uvicorn django_app:asgi --port PORT",
}


@pytest.mark.parametrize("name", DJANGO_SERVERS)
def test_django(name, tmp_path):
    stop = signal.SIGTERM if name == "gunicorn" else signal.SIGINT
    with serving(tmp_path, DJANGO_SERVERS[name], stop=stop) as server:
        server.ask(*DJANGO_ROUTES)
    trace = server.trace
    assert_has_the_answers(server, DJANGO_ROUTES)
    assert len(trace.requests) == len(DJANGO_ROUTES)
    assert_work_is_owned(trace, marks=11)
    assert_keeps_the_secret(OUTPUT)
    queries = queries_of(trace, "/users/3/orders")
    assert list(map(origin, queries)) == 3 * [line_of("django_app", "sync statement")]
    assert 'FROM "sqlite_master" WHERE' in queries[0]["text"]
    assert list(map(origin, queries_of(trace, "/waits"))) == [
        line_of("django_app", "async statement")
    ]
    assert queries_of(trace, "/spreads/1")[-1]["text"] == "insert into t values (%s)"
    request = requests_by_path(trace)["/users/3/orders"]
    (view,) = zones_named(trace, "orders")
    assert any(
        work["track"] == view["track"] and work["start_ns"] <= view["start_ns"] < end_of(work)
        for work in work_of(trace, request)
    )
    if name == "gunicorn":
        pids = trace.tracks["pid"].to_pylist()
        assert len({pids[track] for track in trace.requests["track"].to_pylist()}) >= 3


def test_djangos_test_clients(tmp_path):
    trace, _ = record_app(tmp_path, "django_app", "client")
    assert [(row["name"], row["status"]) for row in by_start(trace.requests)] == [
        ("GET /users/<int:user>/orders", 200),
        ("GET /waits", 201),
        ("GET /batch", 207),
        ("GET /users/<int:user>/orders", 200),
        ("GET /users/<int:user>/orders", 200),
        ("GET /", 200),
    ]
    assert_work_is_owned(trace, marks=8)


FLASK_ROUTES = {
    "/shop/items/a": "/shop/items/<name>",
    "/streams/a": "/streams/<name>",
    "/maps": "/maps",
    "/passes": "/passes",
    "/asks-in-body": "/asks-in-body",
    "/asks-itself": "/asks-itself",
    "/admin/users/1": "/admin/users/<int:user>",
    "/fails": "/fails",
    "/missing": None,
}
FLASK_SERVERS = {
    "flask": "-m flask --app flask_app run --port PORT",
    "threads": f"{GUNICORN} --threads 4 flask_app:app",
    "gevent": f"{GUNICORN} --worker-class gevent flask_app:app",
}


@pytest.mark.parametrize("name", FLASK_SERVERS)
def test_flask(name, tmp_path):
    stop = signal.SIGINT if name == "flask" else signal.SIGTERM
    with serving(tmp_path, FLASK_SERVERS[name], stop=stop) as server:
        server.ask(*FLASK_ROUTES)
        server.ask_at_once(*MEETINGS)
        server.ask("/shop/items/caf%C3%A9")
        server.answers.pop()
    assert_has_the_answers(server, FLASK_ROUTES | dict.fromkeys(MEETINGS, "/meet/<name>"))
    assert_work_is_owned(server.trace, marks=17)
    assert_keeps_the_secret(OUTPUT)
    for request in map(requests_by_path(server.trace).get, MEETINGS):
        (work,) = work_of(server.trace, request)
        assert (work["track"], work["task"]) == (request["track"], None)


def test_streams_to_flasks_test_client(tmp_path):
    trace, _ = record_app(tmp_path, "flask_app")
    assert_work_is_owned(trace, marks=8)
    requests = requests_by_path(trace)
    assert all(request["finished"] for request in requests.values())
    pause = min(row["ts_ns"] for row in trace.instants.to_pylist() if row["name"] == "nobody")
    ended_before = {path for path, request in requests.items() if end_of(request) < pause}
    assert ended_before == {"/streams/dropped", "/streams/unread", "/missing"}


def test_aiohttp(tmp_path):
    routes = {path: path for path in ("/refuses", "/calls", "/fails")}
    routes = {"/shop/items/a": "/shop/items/{name}", "/missing": None} | routes
    with serving(tmp_path, f"{APPS}/aiohttp_app.py PORT") as server:
        server.ask(*routes)
        server.ask_at_once(*MEETINGS)
    trace = server.trace
    assert_has_the_answers(server, routes | dict.fromkeys(MEETINGS, "/meet/{name}"))
    assert_work_is_owned(trace, marks=11)
    assert_keeps_the_secret(OUTPUT)
    assert_nested(trace)
    requests = requests_by_path(trace)
    assert all(requests[path]["dur_ns"] >= 50e6 for path in MEETINGS)
    assert requests["/greet"]["status"] == 101, "only a WebSocket's handshake is a request"
    (call,) = trace.http_calls.to_pylist()
    assert (call["request"], call["status"]) == (requests["/calls"]["id"], 101)
    assert origin(call) == line_of("aiohttp_app", "call")
