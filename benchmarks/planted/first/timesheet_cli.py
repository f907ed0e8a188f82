"""A timesheet command; planted: it imports pandas, SQLAlchemy and SymPy for unused exports."""

import importlib
import json
import sys
import tempfile
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

HEALTHY = "--healthy" in sys.argv
EAGER_EXPORTS = """\
import pandas as pd
import sqlalchemy
import sympy


def as_text(totals):
    return "\\n".join(f"{name}: {hours}" for name, hours in sorted(totals.items()))


def as_html(totals):
    return pd.Series(totals).to_frame("hours").to_html()


def to_database(totals, url):
    pd.Series(totals).to_sql("hours", sqlalchemy.create_engine(url))


def as_pay(totals, formula):
    return {name: sympy.sympify(formula).subs("h", hours) for name, hours in totals.items()}
"""
LAZY_EXPORTS = """\
def as_text(totals):
    return "\\n".join(f"{name}: {hours}" for name, hours in sorted(totals.items()))


def as_html(totals):
    import pandas as pd

    return pd.Series(totals).to_frame("hours").to_html()


def to_database(totals, url):
    import pandas as pd
    import sqlalchemy

    pd.Series(totals).to_sql("hours", sqlalchemy.create_engine(url))


def as_pay(totals, formula):
    import sympy

    return {name: sympy.sympify(formula).subs("h", hours) for name, hours in totals.items()}
"""


def write_entries(path):
    with path.open("w") as out:
        for n in range(12_000):
            day = date(2024, 1, 1) + timedelta(days=n % 365)
            entry = {"day": day.isoformat(), "project": f"p{n % 3}", "hours": 1 + n % 7}
            out.write(json.dumps(entry) + "\n")


def weekday_totals(path):
    totals = Counter()
    for line in path.read_text().splitlines():
        entry = json.loads(line)
        if date.fromisoformat(entry["day"]).weekday() < 5:
            totals[entry["project"]] += entry["hours"]
    return totals


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "timesheet_exports.py").write_text(LAZY_EXPORTS if HEALTHY else EAGER_EXPORTS)
        sys.path.insert(0, folder)
        exports = importlib.import_module("timesheet_exports")
        entries = Path(folder, "entries.jsonl")
        write_entries(entries)
        print(exports.as_text(weekday_totals(entries)))


if __name__ == "__main__":
    main()
