"""The file and the line of statements that templates, serializers and library views run."""

import sys
from pathlib import Path

import pytest
from serving import APPS, line_of, origin, record_app
from support import HOOKS, record

INSTALLED = """
import httpx
from asgiref.sync import sync_to_async
from django.db import connection
from django.http import HttpResponse
from django.views import View
from rest_framework import generics, response, serializers

class Ask(dict):
    def __missing__(self, word):
        if word == "fetch":
            transport = httpx.MockTransport(lambda request: httpx.Response(200))
            return httpx.Client(transport=transport).get("http://mock/")
        connection.cursor().execute(f"select null as {word}")
        return "x"

ask = Ask()

def endpoint(word: str):
    return ask[word]

async def awaited_view(request, word):
    return HttpResponse(await sync_to_async(endpoint)(word))

class AskingView(View):
    def get(self, request, word):
        return HttpResponse(ask[word])

class AskingSerializer(serializers.Serializer):
    title = serializers.CharField(source="library_serializer")

class AskingApi(generics.GenericAPIView):
    def get(self, request):
        ask["api_view"]
        return response.Response(self.get_serializer([ask], many=True).data)
"""


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("places")
    installed = folder / "site-packages"
    installed.mkdir()
    (installed / "installed.py").write_text(INSTALLED)
    (installed / "of_library.html").write_text("{{ ask.library_template }}")
    return record_app(folder, "places", installed)[0]


def place_of(trace, word):
    rows = trace.queries.to_pylist()
    (place,) = {origin(row) for row in rows if row["text"].endswith(f" as {word}")}
    return place


def in_template(name, text):
    path = APPS / "templates" / f"{name}.html"
    (number,) = (n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return str(path), number


@pytest.mark.parametrize(
    ("word", "template"),
    [
        ("loop", "django_page"),
        ("variable", "django_page"),
        ("included", "django_part"),
        ("jinja_loop", "jinja_page"),
        ("second_on_line", "jinja_page"),
        ("in_macro", "jinja_page"),
        ("in_block", "jinja_page"),
        ("before_awaited", "jinja_awaited"),
    ],
)
def test_a_template_gives_its_line(trace, word, template):
    assert place_of(trace, word) == in_template(template, f"ask.{word}")


def test_an_http_call_has_its_template_too(trace):
    (call,) = (row for row in trace.http_calls.to_pylist() if "mock" in row["name"])
    assert origin(call) == in_template("django_page", "ask.fetch")


@pytest.mark.parametrize(
    ("word", "template"), [("not_noted", "jinja_page"), ("awaited_not_noted", "jinja_awaited")]
)
def test_a_line_that_jinja_does_not_note_is_null(trace, word, template):
    assert place_of(trace, word) == (str(APPS / "templates" / f"{template}.html"), None)


def test_a_template_of_a_library_is_passed_over(trace):
    assert place_of(trace, "library_template") == in_template("django_page", "of_library.html")


@pytest.mark.parametrize(
    ("word", "remark"),
    [
        ("declared", "declared"),
        ("nested", "nested"),
        ("library_serializer", "declared"),
        ("generic_view", "generic_view"),
        ("api_view", "api_view"),
    ],
)
def test_a_class_gives_its_file_and_any_line_that_it_knows(trace, word, remark):
    file, line = line_of("places", remark)
    assert place_of(trace, word) == (file, line if sys.version_info >= (3, 13) else None)


def test_a_class_does_not_inherit_its_line(trace):
    assert place_of(trace, "made_class") == (str(APPS / "places.py"), None)


@pytest.mark.parametrize(
    "word", ["under_template", "method_field", "in_middleware", "from_text", "jinja_text"]
)
def test_own_code_wins_further_in_and_around_a_template_without_a_file(trace, word):
    assert place_of(trace, word) == line_of("places", word)


@pytest.mark.parametrize(
    "word",
    [
        "django_wsgi",
        "django_asgi",
        "django_adapted",
        "django_sent_back",
        "flask",
        "wrapped_app",
        "call_next",
    ],
)
def test_a_line_that_hands_the_request_on_is_no_place(trace, word):
    assert place_of(trace, word) == (None, None)


CHANGED_LIBRARIES = {
    "django/db/backends/utils.py": "class CursorWrapper:\n def _execute(self, sql): pass",
    "django/template/base.py": "class Node:\n def render_annotated(self, run, sql): run(sql)",
    "rest_framework/views.py": "class APIView:\n def dispatch(self, run, sql): run(sql)",
}
ODD_PROGRAM = """
import sys, types
sys.path.insert(0, "site-packages")
from django.db.backends.utils import CursorWrapper
from django.template.base import Node
from rest_framework.views import APIView

ran, run = [], CursorWrapper()._execute
tattle = lambda *arguments: ran.append(arguments) or 1

class Text(str):
    __hash__ = __eq__ = __str__ = tattle

class Sly(types.ModuleType):
    __getattribute__ = __index__ = tattle

class Computed(Node):
    origin = token = property(tattle)

def node(name, line):
    made = Node()
    made.origin, made.token = types.SimpleNamespace(name=name), types.SimpleNamespace(lineno=line)
    return made

def view(module, line):
    return type("View", (APIView,), {"__module__": module, "__firstlineno__": line})()

sys.modules["sly"] = Sly("sly")
for odd in (Node(), Computed(), node(5, 5), node("", 5), node(Sly("x"), 5)):
    odd.render_annotated(run, "select passed")
for odd in (view(Text("__main__"), 5), view(None, 5), view("absent", 5), view("sly", 5)):
    odd.dispatch(run, "select passed")
node(Text("page.html"), Sly("x")).render_annotated(run, "select lineless")
view("__main__", 10**30).dispatch(run, "select lineless")
for lines in (None, "", "=", "x", "3=", "&&", "9" * 30 + "=1", "\\ud800"):
    names = {"__jinja_template__": Sly("x"), "debug_info": lines, "run": run}
    exec(compile("run('select lineless')", "page.html", "exec"), names)
del sys.modules["sly"]
assert not ran
"""


def write_changed_libraries():
    for name, code in CHANGED_LIBRARIES.items():
        path = Path("site-packages", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
        for package in path.parents[:-2]:
            (package / "__init__.py").touch()


@pytest.mark.parametrize("hook", HOOKS)
def test_values_that_do_not_fit_cost_only_their_place_and_run_no_code(hook):
    write_changed_libraries()
    Path("program.py").write_text(ODD_PROGRAM)
    rows = record("--hook", hook, "program.py").queries.to_pylist()
    lines = ODD_PROGRAM.splitlines()
    passed = [lines[row["line"] - 1] for row in rows if row["text"] == "select passed"]
    assert len(passed) == 9
    assert all("select passed" in line for line in passed)
    assert [row["line"] for row in rows if row["text"] == "select lineless"] == [None] * 10


MANY_PLACES = """
import os, sys
sys.path.insert(0, "site-packages")
from django.db.backends.utils import CursorWrapper

run = CursorWrapper()._execute
for number in range(1500):
    # Their names and tables of lines are alike, and a freed one's address is soon used again.
    source = "\\n" * (number % 7) + "def ask(then):\\n then(); run(sql)\\n run(sql)"
    folder = "site-packages" if number % 3 == 0 else "mine"
    names = {"run": run, "sql": f"select c{number}"}
    exec(compile(source, os.path.abspath(f"{folder}/f{number}.py"), "exec"), names)
    names["ask"](int)
"""


def test_more_places_than_the_probe_remembers():
    write_changed_libraries()
    Path("program.py").write_text(MANY_PLACES)
    found = [(row["text"], *origin(row)) for row in record("program.py").queries.to_pylist()]
    expected = []
    for number in range(1500):
        for line in (2, 3):
            place = f"mine/f{number}.py", line + number % 7
            if number % 3 == 0:
                place = "program.py", len(MANY_PLACES.splitlines())
            expected.append((f"select c{number}", str(Path(place[0]).resolve()), place[1]))
    assert found == expected
