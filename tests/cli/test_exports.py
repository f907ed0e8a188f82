"""`convert --to pstats` and `--to folded`."""

import pstats
from pathlib import Path

from in_process import command
from support import OUTPUT, python, record

import tracereel

CODE = """
def even(n): return n == 0 or odd(n - 1)
def odd(n): return n != 0 and even(n - 1)
def fib(n): return even(n) if n < 2 else fib(n - 1) + fib(n - 2)
def main(): fib(9), even(7), odd(4)
main()
"""


def call_counts(path):
    return {
        name: (line, *row[:2], {key[2]: edge[:2] for key, edge in row[4].items() if key[0] != "~"})
        for (file, line, name), row in pstats.Stats(path).stats.items()
        if file.endswith("app.py")
    }


def test_pstats_counts_as_cprofile_does():
    Path("app.py").write_text(CODE)
    python("-m", "cProfile", "-o", "expected.prof", "app.py")
    record("app.py")
    command("convert", OUTPUT, "ours.prof", "--to", "pstats")
    assert len(call_counts("ours.prof")) == 5
    assert call_counts("ours.prof") == call_counts("expected.prof")


def test_times_and_what_is_left_out():
    with tracereel.Writer(OUTPUT) as writer:
        for name, start, dur in [("f", 0, 100), ("f", 10, 50), ("a;b\nc", 20, 5), ("f", 70, 10)]:
            writer.zone("main", name, start * 10**9, dur * 10**9, file="app.py", line=1)
        writer.counter("main", "queue", 0, 1)
    assert "left out: 1 counters" in command("convert", OUTPUT, "out.pstats").stderr
    f = ("app.py", 1, "f")
    assert pstats.Stats("out.pstats").stats[f] == (1, 3, 95, 100, {f: (2, 2, 55, 60)})
    command("convert", OUTPUT, "out.txt", "--to", "folded")
    lines = ["f 40000000000", "f;f 55000000000", "f;f;a,b c 5000000000"]
    assert Path("out.txt").read_text().splitlines() == lines
