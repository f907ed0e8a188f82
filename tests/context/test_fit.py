"""Libraries that do not fit their entries, and values that would run the program's code."""

import importlib.util
from pathlib import Path

import pytest
from serving import by_start
from support import HOOKS, record

from tracereel._collector.context.libraries import LIBRARIES
from tracereel._collector.context.watches import Query

CHANGED_LIBRARIES = {
    "flask/app.py": """
class Flask:
    def wsgi_app(self, environ):
        return environ
""",
    "starlette/applications.py": """
class Starlette:
    def __call__(self, *, renamed=None):
        yield 1
""",
    "sqlalchemy/engine/default.py": """
class DefaultDialect:
    def do_execute(self, renamed, then):
        then(renamed)
    def do_executemany(self, statement):
        del statement
""",
    "psycopg/cursor.py": """
class Cursor:
    def execute(self, query):
        return lambda: query
""",
    "httpx/_client.py": """
class Client:
    def _send_single_request(self, request):
        return request
""",
}
PROGRAM = """
import contextvars
from flask.app import Flask
from httpx._client import Client
from psycopg.cursor import Cursor
from sqlalchemy.engine.default import DefaultDialect
from starlette.applications import Starlette

ran = []

def tattle(name, result=None):
    return lambda *arguments: ran.append(name) or result

class Text(str):
    __str__ = __repr__ = tattle("str", "")
    __eq__, __len__, __getitem__ = tattle("eq"), tattle("len", 0), tattle("item")
    def __hash__(self):
        ran.append("hash")
        return str.__hash__(self)

class Mapping(dict):
    __getitem__, __missing__, get = tattle("item"), tattle("missing"), tattle("get")

class Sly:
    __getattr__, __bool__, __str__ = tattle("getattr"), tattle("bool", True), tattle("str", "")
    method = _obj = property(tattle("property"))

class Slyer:
    __getattribute__ = tattle("getattribute")
    _obj = Text("select stored")

environ = Mapping({Text("REQUEST_METHOD"): Text("GET"), "PATH_INFO": Text("/" * 100_000)})
ran.clear()
for odd in (None, 5, [], {"REQUEST_METHOD": 5}, Sly(), environ):
    Flask().wsgi_app(odd)
    Client()._send_single_request(odd)
for odd in (None, 5, (5,), Sly(), Slyer(), Text("select subclass")):
    Cursor().execute(odd)
assert list(Starlette()()) == [1]
DefaultDialect().do_execute("select below", Cursor().execute)
DefaultDialect().do_executemany("select deleted")
assert ran == [], ran
assert len(contextvars.copy_context()) == 0
"""


@pytest.mark.parametrize("hook", HOOKS)
def test_an_entry_that_does_not_fit_costs_only_its_context(hook):
    write_libraries(CHANGED_LIBRARIES)
    Path("program.py").write_text(PROGRAM)
    trace = record("--hook", hook, "program.py")
    assert [query["text"] for query in by_start(trace.queries)] == [
        f"select {word}" for word in ("stored", "subclass", "below", "deleted")
    ]
    (request,) = trace.requests.to_pylist()
    assert (request["name"], request["status"]) == ("GET (no route)", None)
    assert request["path"] == "/" * 1000
    assert len(trace.http_calls) == 0


ANYIO_3 = """
import queue, threading
from flask.app import Flask

jobs = queue.Queue()

class WorkerThread(threading.Thread):
    def run(self):
        jobs.get()()
        jobs.task_done()

def run_sync_in_worker_thread():
    jobs.put_nowait(lambda: None)
    jobs.join()

WorkerThread().start()
Flask().wsgi_app({"REQUEST_METHOD": "GET"}, run_sync_in_worker_thread)
"""


def write_libraries(files):
    for name, code in files.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(code)
        for package in Path(name).parents[:-1]:
            (package / "__init__.py").touch()


def test_a_job_sent_as_anyio_3_does():
    write_libraries({"flask/app.py": "class Flask:\n def wsgi_app(self, environ, view): view()"})
    Path("program.py").write_text(ANYIO_3)
    assert len(set(record("program.py").request_work["track"].to_pylist())) == 2


OLD_AIOHTTP = """
import types, urllib.parse

class ClientResponse:
    method = "GET"
    _url = types.SimpleNamespace(_val=urllib.parse.urlsplit("http://127.0.0.1:81/a?b=c"))

    async def start(self):
        self.status = 204
"""


def test_a_call_of_aiohttp_with_an_older_yarl():
    write_libraries({"aiohttp/client_reqrep.py": OLD_AIOHTTP})
    Path("program.py").write_text(
        "import asyncio, aiohttp.client_reqrep as old\nasyncio.run(old.ClientResponse().start())"
    )
    (call,) = record("program.py").http_calls.to_pylist()
    assert (call["text"], call["status"]) == ("GET http://127.0.0.1:81/a", 204)


def functions_in(code):
    yield code.co_qualname, {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from functions_in(constant)


def functions_of(module):
    """Read from its file, since importing all these libraries would take seconds."""
    package, *inner = module.split(".")
    top = Path(importlib.util.find_spec(package).origin)
    path = top.parent.joinpath(*inner).with_suffix(".py") if inner else top
    return dict(functions_in(compile(path.read_text(), path, "exec"))) if path.exists() else {}


@pytest.mark.parametrize("library", sorted(LIBRARIES.keys() - {"importlib", "Jinja2"}))
def test_the_table_names_real_functions_and_variables(library):
    of_other_versions = {
        "sqlalchemy.util._concurrency_py3k",
        "psycopg.server_cursor",
        "_ensure_future",
    }
    for watch in LIBRARIES[library]:
        if not {watch.module, watch.function} & of_other_versions:
            variables = functions_of(watch.module)[watch.function]
            *_, fields = watch.for_probe()
            first_steps = [path[0] for paths in fields.values() for path in paths]
            assert {name for kind, name in first_steps if kind == 1} <= variables, watch.function


def test_a_mistaken_entry_is_refused():
    with pytest.raises(TypeError, match="statement"):
        Query("module:function", text="sql")
    with pytest.raises(ValueError, match="no path"):
        Query("module:function", statement="self.sql()").for_probe()
