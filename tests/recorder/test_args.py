"""`record --args`: what a call took and gave is in its zone's `args`."""

import json
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from support import HOOKS, cli, program, python, record, rows, run_recorded, whole_trace

import tracereel

MASKED = "<masked>"


def args_by_name(trace):
    """For each function, the args of its zones by their start."""
    found = defaultdict(list)
    for zone in trace.zones.sort_by(
        [("start_ns", "ascending"), ("depth", "ascending")]
    ).to_pylist():
        args = zone["args"] and json.loads(zone["args"], parse_constant=pytest.fail)
        found[zone["name"]].append(args)
    return found


@pytest.fixture(scope="module", params=HOOKS)
def trace(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("args") / "run.reel"
    options = ("--hook", request.param, "--include", "__main__", "--args", "takes_arguments")
    assert cli("record", "--quiet", "-o", path, *options, program("takes_arguments")).stderr == ""
    return whole_trace(path)


@pytest.fixture(scope="module")
def calls(trace):
    return args_by_name(trace)


@pytest.fixture(scope="module")
def values(calls):
    return {args["label"]: args["value"] for args in calls["take"]}


def test_values(values):
    assert values["plain"] == [
        None,
        True,
        -7,
        2**64,
        1.5,
        1e300,
        'é€😀"\\\n\0',
        "b'a\\xff'",
        [],
        {},
    ]
    huge = f"<int of {(10**5000).bit_length()} bits>"
    assert values["odd"] == ["NaN", "Infinity", "-Infinity", "\\udc80", huge, [99]]
    assert values["keys"] == {"<Key> #1": 1, "<Key> #2": 2, "3": 4, "null": 5} | {
        "<tuple> #5": 7,
        "b'k'": 8,
    }


def test_objects_are_described_without_their_help(values):
    """The program itself checks that none of their hooks ran."""
    assert values["subclasses"] == [1, 1.5, "a", "b'b'", [1], [2], [3], {"k": 4}, 2]
    names = ["object", "Rudeobject", "class Class", "function", "list_iterator", "Password"]
    assert values["opaque"] == [f"<{name}>" for name in names]


def test_sizes_are_bounded(trace, calls, values):
    assert values["long text"] == "x" * 200 + "... (1000000 characters)"
    assert values["long list"] == [*range(20), "... 980 more"]
    assert values["deep"] == [[[["<list>"]]]]
    assert values["wide"]["..."] == "29 more"
    (many,) = [args for args in calls["<lambda>"] if "p0" in args]
    assert many["..."] == f"{300 - sum(name.startswith('p') for name in many)} more"
    query = "select max(strlen(args)) filter (name = 'take'), max(strlen(args)) from zones"
    ((one_value, most),) = rows(trace, query)
    assert one_value < 1700
    assert most < 4700
    assert rows(trace, "select bool_and(json_valid(args)) from zones") == [(True,)]


def test_secrets_are_masked(trace, calls, values):
    assert calls["log_in"] == [
        {"user": "ann", "password": MASKED, "apiKey": MASKED, "db_passwd": MASKED}
        | {"author": "bob", "tokenizer": "bpe", "headers": {"Authorization": MASKED, "page": 1}}
        | {"return": {"user": "ann", "access_token": MASKED}}
    ]
    assert values["secrets"] == [
        {"user": "ann", "password": MASKED},
        {"deep": {"X-API-Key": MASKED, "b'Cookie'": MASKED, "pwd": MASKED}},
        [["b'authorization'", MASKED], ["accept", "*"]],
        dict.fromkeys(["userPwd", "DBPass", "basicAuth", "myJWT", "PassWord"], MASKED),
        dict.fromkeys(["bookAuthor", "numPasses", "BYPASS"], "plain"),
    ]
    assert calls["set_password"] == [
        {"user_id": 7, "raw": MASKED, "older": [MASKED]}
        | {"options": {"again": [MASKED], "rounds": 3}, "return": None}
    ]
    assert calls["new_token"] + calls["check_password"] == [{"return": MASKED}, {"return": True}]
    assert "hunter2" not in str(trace.zones["args"].to_pylist())


def test_every_kind_of_parameter_as_it_was_at_the_call(calls):
    (args,) = calls["every_kind"]
    assert list(args.items()) == [
        *[("first", 1), ("second", 2), ("rest", [3]), ("only", 5), ("more", {"first": 6})],
        ("return", [1, 2]),
    ]
    assert calls["in_cells"] == [{"number": 1, "items": [2], "return": 4}]
    assert calls["factorial"] == [{"n": n, "return": r} for n, r in ((3, 6), (2, 2), (1, 1))]
    assert set(calls["<module>"] + calls["Key"] + calls["main.<locals>.<genexpr>"]) == {None}


def test_generators_and_coroutines(calls):
    assert calls["count"] == [{"limit": 2}, None, {"return": "done"}]
    assert calls["nap"] == [{"seconds": 0}, {"seconds": 0.001}, {"return": 1}, {"return": 1.001}]
    assert calls["ticks"] == [{"limit": 1}, {"return": None}]
    assert calls["unstarted"] == [{"size": 5, "exception": "KeyError: early"}]


def test_exceptions(calls):
    outcomes = {args["how"]: args.get("return") or args["exception"] for args in calls["fail"]}
    assert outcomes == {
        "divide": "ZeroDivisionError: division by zero",
        "open": "FileNotFoundError: 2, No such file or directory: no such file",
        "caught": "recovered",
        "finally": "ValueError: the first",
        "with": "TypeError",
        "key": "KeyError: k",
        "rude": 'RudeError: bad, {"token": "<masked>"}, "<Rudeobject>"',
    }
    assert calls["fail"][-1]["exception (argument)"] == "<RudeError>"


SHOP = """
class Cart:
    def save(self): pass
    def clear(self): pass
def save(): pass
def total():
    def add(): pass
    add()
"""
APP = """
import sys, tracereel
from shop import cart
def save_all(): pass
for pattern in sys.argv[1:]:
    with tracereel.record(f"{sys.argv.index(pattern)}.reel", args=pattern):
        cart.Cart().save(), cart.Cart().clear(), cart.save(), cart.total(), save_all()
"""
ADD = "total.<locals>.add"
IN_CART = {"Cart.save", "Cart.clear", "save", "total", ADD}
CHOSEN = {
    "save": {"Cart.save", "save"},
    "Cart.save": {"Cart.save"},
    "Cart": {"Cart.save", "Cart.clear"},
    "total": {"total"},
    "total.add": {ADD},
    "save*": {"Cart.save", "save", "save_all"},
    ":shop": set(),
    "shop": IN_CART,
    "shop.cart.Cart.clear": {"Cart.clear"},
    "shop.cart:t*l": {"total"},
    "shop/": IN_CART,
    "cart.py:add": {ADD},
    "app.save_all": {"save_all"},
    "app:save": set(),
}


def test_patterns():
    Path("shop").mkdir()
    Path("shop/cart.py").write_text(SHOP)
    Path("app.py").write_text(APP)
    _, warning = python("app.py", *CHOSEN).stderr.splitlines()
    assert "warning: no Python function that was recorded matches --args app:save;" in warning
    for number, (pattern, names) in enumerate(CHOSEN.items(), 1):
        found = args_by_name(whole_trace(f"{number}.reel"))
        assert {name for name, calls in found.items() if any(calls)} == names, pattern


@pytest.mark.parametrize("mode", [(), ("--exec",)])
def test_the_command_warns_of_each_pattern_that_matched_nothing(mode):
    Path("app.py").write_text("import json\ndef work(): json.dumps(1)\nwork()")
    patterns = [f"--args={pattern}" for pattern in ("work", "wor?", "wrok", "dumps")]
    (warning,) = run_recorded(*mode, "--exclude=json", *patterns, "app.py").stderr.splitlines()
    assert "matches --args wrok or --args dumps;" in warning


@pytest.mark.parametrize("pattern", ["", "shop:"])
def test_a_pattern_must_name_something(pattern):
    refusal = pytest.raises(tracereel.UsageError, match="--args takes a function")
    with refusal, tracereel.record("run.reel", args=pattern):
        pass


def test_a_call_that_never_ended_keeps_its_arguments():
    Path("app.py").write_text("import os\ndef die(number): os.kill(os.getpid(), number)\ndie(9)")
    result = run_recorded("--args", "die", "app.py", status=None)
    assert result.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    query = "select args, finished from zones where name = 'die'"
    assert rows(whole_trace(), query) == [('{"number": 9}', False)]


ELSEWHERE = """
import os, threading, tracereel
def inner(n): return -n
def leaves_a_zone_open(n):
    tracereel.begin("open")
    return inner(n)
@tracereel.zone
def marked(n): return n
def deep(n): return inner(n) if n == 4 else deep(n + 1)
leaves_a_zone_open(1), marked(2), deep(3)
thread = threading.Thread(target=inner, args=[5])
thread.start(), thread.join()
if os.fork():
    os.wait()
else:
    inner(6)
"""


def test_beside_marks_and_a_depth_limit_and_in_threads_and_children():
    Path("app.py").write_text(ELSEWHERE)
    found = args_by_name(record("--args=app", "--include=app", "--max-depth=3", "app.py"))
    assert found["inner"] == [{"n": n, "return": -n} for n in (1, 5, 6)]
    assert found["leaves_a_zone_open"] == [{"n": 1, "return": -1}]
    assert found["open"] == [None]
    assert found["marked"] == [{"n": 2, "return": 2}]
    assert found["deep"] == [{"n": 3, "return": -4}, {"n": 4, "return": -4}]


@pytest.mark.parametrize("hook", HOOKS)
def test_another_tracer_goes_on_working(hook):
    Path("app.py").write_text(
        "import sys\ndef fail(n): raise KeyError(n)\n"
        "sys.settrace(lambda frame, *_: print(frame.f_code.co_name))\n"
        "try: fail(1)\nexcept KeyError: sys.settrace(None)"
    )
    assert run_recorded("--hook", hook, "--args", "fail", "app.py").stdout == "fail\n"
    is_hidden = hook == "profile" and sys.version_info < (3, 12)
    exception = "<unknown>" if is_hidden else "KeyError: 1"
    assert args_by_name(whole_trace())["fail"] == [{"n": 1, "exception": exception}]


UNWINDS = """
import sys, threading, greenlet
def down(n):
    if not n:
        raise KeyError("bottom")
    down(n - 1)
def switches(n):
    greenlet.getcurrent().parent.switch()
    raise KeyError(n)
def run(function, *arguments):
    try: function(*arguments)
    except KeyError: pass
greenlets = [greenlet.greenlet(switches) for _ in range(2)]
for n, each in enumerate(greenlets * 2):
    run(each.switch, n)
sys.setrecursionlimit(2000)
threading.stack_size(512 << 10)  # So that 3.11's evaluator steps aside on the way down.
threading.Thread(target=run, args=(down, 1000)).start()
"""


@pytest.mark.parametrize("hook", HOOKS)
def test_exceptions_in_greenlets_and_in_deep_recursion(hook):
    pytest.importorskip("greenlet")
    Path("app.py").write_text(UNWINDS)
    found = args_by_name(record("--hook", hook, "--args=app", "--include=app", "app.py"))
    assert found["switches"] == [{"n": n, "exception": f"KeyError: {n}"} for n in (0, 1)]
    assert found["down"] == [{"n": n, "exception": "KeyError: bottom"} for n in range(1000, -1, -1)]
