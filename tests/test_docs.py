"""The manual's links lead somewhere, and its examples of a new format, command and library work."""

import functools
import json
import re
from pathlib import Path

import pytest
from support import python, whole_trace

ROOT = Path(__file__).parents[1]
EXTENDED = """
from tracereel import formats
from tracereel._cli import commands
from tracereel._cli.main import main
from tracereel.formats import _registry
formats.__path__.append("formats")
commands.__path__.append("_cli/commands")
_registry.FORMATS += (_registry.Format("laps", "_laps", (".laps",)),)
commands._SUMMARIES["threads"] = "List a trace's threads."
main()
"""


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links():
    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


@pytest.fixture
def extended():
    """Runs the command, with the manual's examples added."""
    manual = (ROOT / "docs/internals/extending.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)
    Path("a").write_text("laps\n0 100 the race\n10 30 lap\noops\n50 20 lap\n")
    return functools.partial(python, "-c", EXTENDED)


def test_adding_a_format(extended):
    assert "line 4 is no lap" in extended("convert", "a", "b.laps").stderr
    query = "select name, sum(self_ns) from zones group by all order by all"
    result = extended("sql", "b.laps", query, "--format", "csv")
    assert result.stdout.splitlines()[1:] == ["lap,50", "the race,50"]


def test_adding_a_command(extended):
    assert extended("threads", "a").stdout.split() == ["name", "tid", "main"]
    assert json.loads(extended("threads", "a", "--format", "json").stdout) == [
        {"name": "main", "tid": None}
    ]


def test_adding_a_library():
    manual = (ROOT / "docs/internals/extending.md").read_text(encoding="utf-8")
    (entry,) = re.findall(r'^"peewee": .*', manual, re.MULTILINE)
    Path("peewee.py").write_text("class Database:\n def execute_sql(self, sql, params=None): ...")
    extended = f"""
from tracereel._cli.main import main
from tracereel._collector.context.libraries import LIBRARIES, Query
LIBRARIES |= {{{entry}}}
main()
"""
    program = "import peewee; peewee.Database().execute_sql('select 1')"
    python("-c", extended, "record", "-o", "run.reel", "-c", program)
    assert whole_trace().queries["text"].to_pylist() == ["select ?"]
