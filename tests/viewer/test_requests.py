"""A bad request is a 400 that names its parameter, and a bug of ours is a 500 with a traceback."""

import inspect
import re
from pathlib import Path

import pytest
from viewing import EPOCH, fetch, serving_with_a_bug

from tracereel._viewer.parameters import ROUTES
from tracereel._viewer.routes import Routes

PART = {"start": 0, "end": 5e8, "tracks": [0]}
TIMES = {"start": str(EPOCH), "end": str(EPOCH + 5)}
SOUND = {
    "outline": {"patience": 30},
    "picture": {"start": 0, "end": 1e9, "width": 9, "strips": {"zones": [[0, 0, 3]]}, "plots": [0]},
    "details": {"layer": "zones", "piece": 0, "row": 0},
    "locate": TIMES | {"track": 0, "site": 0},
    "locate_mark": TIMES | {"track": 1},
    "search": {"text": "load", "cursor": [str(EPOCH), "0", "0"], "backwards": False},
    "statistics": {"part": PART},
    "flames": {"part": PART, "of": "zones"},
    "histogram": {"site": 0, "part": PART},
    "sql": {"query": "select 1"},
}
INTEGERS = [sign * size for sign in (1, -1) for size in (1, 99, 2**31 - 1, 2**31, 2**63, 10**400)]
ODD = [None, True, 0, 0.5, 1e300, -1e300, float("nan"), "", "\0", "\ud800", "ß" * 2000, [], {}]
ODD += [*INTEGERS, 2**63 - 1, *map(str, [*INTEGERS, 2**63 - 1])]


def spoilt(value):
    """Copies of a value of JSON, each with one part replaced by an odd one."""
    yield from ODD
    if isinstance(value, dict):
        yield from (value | {key: odd} for key in value for odd in spoilt(value[key]))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], odd, *value[at + 1 :]] for odd in spoilt(item))


def test_every_parameter_of_every_route_is_checked():
    methods = {name: method for name, method in vars(Routes).items() if name[0] != "_"}
    taken = {name: list(inspect.signature(m).parameters)[2:] for name, m in methods.items()}
    assert taken == {route: list(kinds) for route, kinds in ROUTES.items()}


@pytest.mark.parametrize("route", ROUTES)
def test_an_odd_value_is_answered_or_refused_by_name(url, route):
    assert fetch(url + "outline", SOUND["outline"])[0] == fetch(url + route, SOUND[route])[0] == 200
    for name, value in SOUND[route].items():
        for odd in spoilt(value):
            status, reason = fetch(url + route, SOUND[route] | {name: odd})
            is_named = f"`{name}`" in reason or (route == "sql" and isinstance(odd, str))
            assert status == 200 or (status == 400 and is_named), (name, odd, reason)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"layer": "zones", "piece": 99, "row": 0}, "`piece` is 99, and there are 1,"),
        ({"layer": "zones", "piece": 0, "row": 27}, "`row` is 27, and there are 27,"),
        ({"layer": "no", "piece": 0, "row": 0}, "`layer` names no layer"),
        ({"layer": "zones", "piece": "0", "row": 0}, "`piece` must be an integer"),
        ({"layer": "zones"}, "`piece` is missing"),
        ({"check": 1}, "`check` is no parameter of details"),
        ([], "it must be a JSON object"),
    ],
)
def test_a_refusal_says_which_parameter_and_why(url, question, words):
    status, reason = fetch(url + "details", question)
    assert (status, words in reason) == (400, True), reason


@pytest.mark.parametrize(
    ("route", "question", "place"),
    [
        ("details", SOUND["details"], ("_viewer.details", "details", "KeyError")),
        ("picture", SOUND["picture"], ("_viewer.viewport", "pack_viewport", "TypeError")),
        ("sql", {"query": "from zones"}, ("_analysis.sql", "named_batches", "ValueError")),
    ],
)
def test_a_bug_is_a_500_whose_traceback_outlasts_the_server(scene, route, question, place):
    with serving_with_a_bug(scene, *place) as (url, said):
        fetch(url + "outline", SOUND["outline"])
        first, again = fetch(url + route, question), fetch(url + route, question)
        assert fetch(url + "outline", {})[0] == 200
    assert first == again
    assert first[0] == 500
    path = re.search(r"its traceback is in (.*)", first[1])[1]
    assert "in planted\n" in Path(path).read_text()
    assert sum(path in line for line in said) == 1
