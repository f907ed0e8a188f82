"""Real library code, under tracereel or under cProfile, whose counts it prints."""

import ast
import asyncio
import cProfile
import difflib
import fractions
import gc
import json
import pprint
import sys
from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

import tracereel

SOURCE = Path(fractions.__file__).read_text(encoding="utf-8")


async def ticks():
    for number in range(20):
        await asyncio.sleep(0)
        yield number


async def consume():
    return [number async for number in ticks()]


def work():
    highlight(SOURCE, PythonLexer(), HtmlFormatter())
    ast.unparse(ast.parse(SOURCE))
    list(difflib.ndiff(SOURCE.split()[:300], SOURCE.split()[20:330]))
    pprint.pformat(json.loads(json.dumps({"words": SOURCE.split()}, indent=1)))
    sum(fractions.Fraction(1, n) for n in range(1, 200))
    loop.run_until_complete(consume())


loop = asyncio.new_event_loop()
for _ in range(3):
    work()  # Fills caches, and lets the interpreter specialise before any hook comes.
gc.collect()
gc.disable()
if sys.argv[1] == "cprofile":
    with cProfile.Profile(builtins=False) as profile:
        work()
    entries = [(entry.code, entry.callcount) for entry in profile.getstats()]
    entries = [entry for entry in entries if type(entry[0]) is not str]  # 3.14 has its own exit
    print(json.dumps([(c.co_filename, c.co_firstlineno, c.co_qualname, n) for c, n in entries]))
elif sys.argv[1] == "builtins":
    with cProfile.Profile() as profile:
        work()
    print(json.dumps([(e.code, e.callcount) for e in profile.getstats() if type(e.code) is str]))
else:
    special = {"c_calls": {"c_calls": True}, "budget": {"budget": 100_000}}
    options = special.get(sys.argv[1], {"hook": sys.argv[1]})
    with tracereel.record("run.reel", **options):
        work()
loop.close()
