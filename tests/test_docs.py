"""The manual's links lead somewhere, and its example of a new format works."""

import re
from pathlib import Path

from support import python

ROOT = Path(__file__).parents[1]
WITH_LAPS = """
import tracereel.formats as formats
from tracereel._cli.main import main
from tracereel.formats import _registry
formats.__path__.append(".")
_registry.FORMATS += (_registry.Format("laps", "_laps", (".laps",)),)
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


def test_adding_a_format():
    manual = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    Path("_laps").mkdir()
    for name, code in re.findall(r"```python\n# (_laps/\S+)\n(.*?)```", manual, re.DOTALL):
        Path(name).write_text(code)
    Path("a").write_text("laps\n0 100 the race\n10 30 lap\noops\n50 20 lap\n")
    assert "line 4 is no lap" in python("-c", WITH_LAPS, "convert", "a", "b.laps").stderr
    query = "select name, sum(self_ns) from zones group by all order by all"
    result = python("-c", WITH_LAPS, "sql", "b.laps", query, "--format", "csv")
    assert result.stdout.splitlines()[1:] == ["lap,50", "the race,50"]
