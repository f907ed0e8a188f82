"""Every field of JSON in a .reel and in CTF 2, in turn missing or with a value of another kind."""

import json
from pathlib import Path

import pytest
from support import DATA, warnings_said

import tracereel
from tracereel.formats.ctf import _ctf2, _roundtrip, _types
from tracereel.formats.oneprof import _result

SAMPLES = Path(__file__).parents[2] / "fuzz" / "samples"
VALUES = None, True, -1, 3, 2**31, 2**64, 0.5, float("nan"), "\ud800", [], [[]], {}, {"a": []}

ZONE = [0, 100, 0, "text", "{}", 0, 1]
POOL = {"name": "app", "pid": 7, "streams": [[0, -1, 0, -1], [1, 0, 0, 0]], "dropped": 0}
POOL |= {"description": {"hook": "none"}, "sites": [1, [0]], "frames": {"tick": 5}}
CHECKPOINT = {"time_ns": 1000, "chunks": 1, "clock": [0, 0, 1.0], "pools": {"a.pool": POOL}}
CHECKPOINT |= {"stacks": [[0, 0, [ZONE]]], "spans": [[1, 0, [ZONE]]]}
BLOCKS = {"freed": [8], "stacks": [[0, 3]], "live": [[16, 0, 100, 64, 65536, 0]]}
CHECKPOINT |= {"allocations": {"a.pool": BLOCKS}, "stack_count": 1}
CHUNKS = [
    ([1, 0, "", 0, 0, 0], {"clock": [0, 0, 1.0], "ending": {"clean": False}}),
    ([2, 0, "tracks", 2, 0, 0], {"id": [0, 1], "name": ["a", "a spans"], "pid": [7, 7]}),
    ([2, 0, "sites", 1, 0, 0], {"id": [0], "name": ["run"], "line": [1], "color": [2]}),
    ([5, 0, "", 0, 0, 0], CHECKPOINT),
    ([2, 1, "samples", 1, 0, 9], {"track": [0], "ts_ns": [1], "stack": [[0]], "waiting": [True]}),
]


def variants(value):
    """The value with one thing in it replaced, or taken out."""
    yield from VALUES
    if isinstance(value, dict):
        for key, inner in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: new} for new in variants(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield value[:at] + value[at + 1 :]
            yield from ([*value[:at], new, *value[at + 1 :]] for new in variants(inner))


@pytest.mark.timeout(400)  # The checkpoint has so many variants that a busy machine needs minutes.
@pytest.mark.parametrize("index", range(len(CHUNKS)))
def test_a_reel_is_read_and_recovered_or_refused(targets, monkeypatch, index):
    def read_once(path, use):
        """Many variants are recovered to the same bytes."""
        if (data := Path(path).read_bytes()) not in seen:
            seen.add(data)
            read_and_use(path, use)

    seen, read_and_use = set(), targets.read_and_use
    monkeypatch.setattr(targets, "read_and_use", read_once)
    for content in variants(CHUNKS[index][1]):
        chunks = [*CHUNKS[:index], (CHUNKS[index][0], content), *CHUNKS[index + 1 :]]
        pieces = [json.dumps(piece).encode() for chunk in chunks for piece in chunk]
        for target in ("reel-chunks", "reel-recover"):
            targets.run(target, b"-" + targets.SEPARATOR.join(pieces))


def test_fragments_are_parsed_or_refused():
    texts = [text for text in (SAMPLES / "ctf2").read_text().split("\x1e") if text.strip()]
    refused = 0
    for index, text in enumerate(texts):
        for fragment in variants(json.loads(text)):
            try:
                _ctf2.parse_fragments("\x1e".join([*texts[:index], json.dumps(fragment)]))
            except _types.BadMetadata:
                refused += 1
    assert refused > 1000


def test_unusable_facts_from_oneprof_are_named():
    with tracereel.open(DATA / "oneprof/layout-2022-02") as trace:
        trace.metadata["oneprof"]["pid"] = "7"
        with warnings_said() as said:
            trace.save("out", "oneprof")
    assert "'pid' has the wrong type" in said[0]


def test_damaged_metadata_in_our_ctf_is_said():
    tracereel.open(DATA / "version-1.reel").save("out", "ctf")
    path = Path("out/metadata")
    path.write_text(path.read_text().replace('tracereel_metadata = "', 'tracereel_metadata = "x'))
    with pytest.warns(tracereel.TraceWarning, match="tracereel_metadata in its environment"):
        tracereel.open("out")


@pytest.mark.parametrize("bug", [AttributeError, TypeError, KeyError, ValueError])
def test_a_bug_is_not_taken_for_bad_input(monkeypatch, bug):
    def planted(*arguments, **keywords):
        raise bug("planted")

    tracereel.open(DATA / "version-1.reel").save("own", "ctf")
    kernels = DATA / "oneprof/layout-2022-02"
    for owner, name, use in (
        (_ctf2, "Number", lambda: _ctf2.parse_fragments((SAMPLES / "ctf2").read_text())),
        (_roundtrip, "parse_metadata", lambda: tracereel.open("own")),
        (_result, "_parse_head", lambda: tracereel.open(kernels)),
    ):
        monkeypatch.setattr(owner, name, planted)
        with pytest.raises(bug, match="planted"):
            use()
