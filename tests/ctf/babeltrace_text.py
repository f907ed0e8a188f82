"""Comparing events with what `babeltrace2 --clock-seconds --no-delta` prints for them."""

import functools
import itertools
import re
import shutil
from collections import Counter

import pyarrow as pa
import pytest
from support import run

needs_babeltrace = pytest.mark.skipif(not shutil.which("babeltrace2"), reason="no babeltrace2")

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(
    rf"""\(\ (?:{_STRING}|,\ |<unknown>)*\ :\ container\ =  # an enumeration's labels
    | (?<=[0-9A-F])\ \{{\ {_STRING}(?:,\ {_STRING})*\ \}}  # a bit map's
    | (?:\[\d+\]|\w+)\ =
    | ({_STRING} | -?\w[\w.+-]*)""",
    re.VERBOSE,
)
_ESCAPES = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))


@functools.lru_cache(1 << 16)
def _printed(token):
    if token.startswith('"'):
        unescape = lambda m: chr(int(m[1][1:], 16)) if m[1][1:] else _ESCAPES.get(m[1], m[1])  # noqa: E731
        return re.sub(r"\\(x..|.)", unescape, token[1:-1])
    return str(int(token, 16)) if token.startswith("0x") else token.replace("-nan", "nan")


def _leaves(value):
    if isinstance(value, dict):
        value = [item for name, item in value.items() if not name.endswith("_label")]
    if isinstance(value, list | bytes):
        return [leaf for item in value for leaf in _leaves(item)]
    if isinstance(value, float):
        return [f"{value:g}"]
    return [] if value is None else [str(value)]


def printed_events(text, names):
    found = Counter()
    pattern = re.compile(
        rf"(?:\[(-?\d+)\.(\d+)\] )?(?:\S+ )??({'|'.join(map(re.escape, names))}): (.*)"
    )
    for line in text.split("\n")[:-1]:
        seconds, fraction, name, fields = pattern.fullmatch(line).groups()
        values = map(_printed, filter(None, _TOKEN.findall(fields)))
        found[seconds and int(seconds + fraction), name, *values] += 1
    return found


def _leaves_by_row(column):
    if pa.types.is_integer(column.type) and not column.null_count:
        return zip(column.cast(pa.string()).to_pylist())
    return map(_leaves, column.to_pylist())


def read_events(trace):
    found = Counter()
    for name, table in trace.events_by_name().items():
        fields = [table[field] for field in table.column_names[2:] if not field.endswith("_label")]
        for ts_ns, *leaves in zip(
            table["ts_ns"].to_pylist(), *map(_leaves_by_row, fields), strict=True
        ):
            found[ts_ns, name, *itertools.chain(*leaves)] += 1
    return found


def babeltrace(folder):
    result = run("babeltrace2", "--clock-seconds", "--no-delta", "--color", "never", folder)
    assert result.stderr == ""
    return result.stdout


def assert_babeltrace_agrees(trace):
    ours = read_events(trace)
    assert ours == printed_events(babeltrace(trace.path), {name for _, name, *_ in ours})
