"""Expense summary command; planted: a module imports pandas and SymPy only for type hints."""

import csv
import importlib
import io
import sys
import tempfile
from pathlib import Path

import click

FORMATTERS = """
from __future__ import annotations

from typing import TYPE_CHECKING

if {guard}:
    from pandas import DataFrame
    from sympy import Expr


def format_amount(cents: int | Expr) -> str:
    return "%.2f" % (cents / 100)


def format_table(totals: dict | DataFrame) -> str:
    return "\\n".join(name.ljust(10) + format_amount(cents) for name, cents in totals.items())
"""
SUMMARY = """
from collections import Counter

from expense_formatters import format_table


def summarise(rows):
    totals = Counter()
    for row in rows:
        totals[row["category"]] += int(row["cents"])
    return format_table(totals)
"""


@click.command()
@click.option("--healthy", is_flag=True)
def main(healthy):
    categories = ["travel", "meals", "software", "office"]
    lines = [f"{categories[n % 4]},{n * 37 % 9000}" for n in range(20_000)]
    rows = csv.DictReader(io.StringIO("\n".join(["category,cents", *lines])))
    with tempfile.TemporaryDirectory() as folder:
        source = FORMATTERS.format(guard="TYPE_CHECKING" if healthy else "True")
        Path(folder, "expense_formatters.py").write_text(source)
        Path(folder, "expense_summary.py").write_text(SUMMARY)
        sys.path.insert(0, folder)
        click.echo(importlib.import_module("expense_summary").summarise(rows))


if __name__ == "__main__":
    main()
