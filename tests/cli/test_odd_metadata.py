"""Metadata and Parquet's manifest are whatever the file says, and are checked key by key."""

import json
from pathlib import Path

import pytest

import tracereel
from tracereel._cli.commands.info import info

KEYS = (
    "command env app_info python hook options unix_offset_ns ending sections kept_since_ns skipped"
)
KEYS += " sampling"
ODD = [None, True, 1.5, 10**400, "text", [], [1], [{"name": 1}], {}, {"how": 1, "clean": []}]


def with_manifest(**changes):
    with tracereel.Writer("t", format="parquet") as writer:
        writer.zone("main", "f", 0, 5)
    manifest = json.loads(Path("t/tracereel.json").read_text())
    manifest["parts"][0] |= changes
    Path("t/tracereel.json").write_text(json.dumps(manifest))
    return "t"


@pytest.mark.parametrize("value", ODD, ids=lambda value: str(value)[:12])
def test_metadata_of_any_type_is_passed_over(value, capsys):
    path = with_manifest(metadata=dict.fromkeys(KEYS.split(), value))
    info(path)
    assert "Time span  5 ns" in capsys.readouterr().out
    tracereel.open(path).report("t.html")
    assert not tracereel.diff(path, path, fail_above=0).failed


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("number", "0"),
        ("trace", []),
        ("metadata", None),
        ("span", [1]),
        ("rows", {"zones": None}),
        ("events", {"\ud800": "x"}),
        ("zones_bytes", "many"),
    ],
)
def test_a_damaged_manifest_is_refused_by_its_key(key, value):
    with pytest.raises(tracereel.FormatError, match=f"tracereel.json is damaged: .*`{key}` must"):
        tracereel.open(with_manifest(**{key: value}))


def test_a_bug_is_not_taken_for_a_damaged_manifest(monkeypatch):
    path = with_manifest()
    monkeypatch.setattr("tracereel.formats._parquet._reader.file_name", None)
    with pytest.raises(TypeError):
        tracereel.open(path)
