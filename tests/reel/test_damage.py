"""Cut and changed files give their sound chunks, and say what is missing."""

import functools
import gzip
import os
import random
import resource
from pathlib import Path

import pytest
import spec_reader
from support import cli, cli_json, counts, run

import tracereel

CODE = "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(25)"
CALLS = 2 * 121_393  # 2 * F(26) - 1, and the module


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "run.reel"
    cli("record", "-o", path, "-c", CODE)
    data = path.read_bytes()
    chunks = list(spec_reader.chunks(data))
    assert sum(chunk.kind == 4 for chunk in chunks) >= 4
    return data, chunks


def offsets_to_damage(chunks):
    """In each chunk: its first byte, one in its header, one in its payload, and its last."""
    generator = random.Random(1)
    for chunk in chunks:
        inside = (0, generator.randrange(64), generator.randrange(64, chunk.size), chunk.size - 1)
        yield from ((chunk, chunk.offset + offset) for offset in inside)


def read_damaged(data):
    Path("damaged.reel").write_bytes(data)
    with pytest.raises(tracereel.DamageError, match=r"damaged\.reel"):
        tracereel.open("damaged.reel", strict=True)
    with pytest.warns(tracereel.TraceWarning, match=r"damaged\.reel"):
        trace = tracereel.open("damaged.reel")
    with trace:
        assert len(trace.losses)
        return counts(trace)


def zones_in(chunks):
    return sum(chunk.rows for chunk in chunks if chunk.kind == 4)


def test_a_cut_anywhere_keeps_all_before_it(sound):
    data, chunks = sound
    for chunk, offset in offsets_to_damage(chunks):
        assert read_damaged(data[:offset]).total() == zones_in(chunks[: chunks.index(chunk)])


@pytest.mark.parametrize("change", ["flip", "delete", "insert"])
def test_a_change_anywhere_costs_one_chunk_and_no_name(sound, change):
    data, chunks = sound
    for chunk, offset in offsets_to_damage(chunks):
        byte = data[offset : offset + 1]
        flipped = bytes([byte[0] ^ 16])
        new = {"flip": flipped, "delete": b"", "insert": flipped + byte}[change]
        found = read_damaged(data[:offset] + new + data[offset + 1 :])
        end = chunk.offset + chunk.size
        lost = [chunk]
        if change == "insert" and offset == chunk.offset:
            lost = []
        elif change == "delete" and data[offset:end] == data[offset + 1 : end + 1]:
            # The chunk ends as the next begins, so this is the same file as without that byte.
            lost = [chunks[chunks.index(chunk) + 1]]
        assert found.total() == zones_in(chunks) - zones_in(lost)
        assert not any(name.startswith("(unknown") for name in found)


def test_check_and_recover_say_what_is_missing(sound):
    data, chunks = sound
    assert zones_in(chunks) >= CALLS
    chunk = max(chunks, key=lambda chunk: chunk.size)
    damaged = data[: chunk.offset + 100] + bytes(50) + data[chunk.offset + 150 :]
    Path("a.reel").write_bytes(damaged)
    assert f"{chunk.rows:,} zones" in cli("check", "a.reel", status=1).stdout
    assert cli("stats", "a.reel").stderr.count("warning") == 1
    assert cli("stats", "a.reel", "--strict", status=2).stdout == ""
    cli("recover", "a.reel", "-o", "a.reel", status=2)
    cli("recover", "a.reel")
    assert Path("a.reel").read_bytes() == damaged
    cli("check", "a.recovered.reel")
    facts = cli_json("info", "a.recovered.reel")
    assert facts["rows"]["zones"] == zones_in(chunks) - chunk.rows
    assert [loss["count"] for loss in facts["losses"]] == [chunk.rows]


def test_a_large_archive_of_something_else_is_not_unpacked():
    Path("zeros.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 500)
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100 << 20, 100 << 20))
    assert "zeros.gz: not a trace" in cli("info", "zeros.gz", status=2, preexec_fn=limit).stderr


def test_gzipped_and_renamed(sound):
    data, chunks = sound
    packed = gzip.compress(data)
    Path("é 'x' (1).txt").write_bytes(packed)
    assert counts(tracereel.open("é 'x' (1).txt", strict=True)).total() == zones_in(chunks)
    Path("cut.reel.gz").write_bytes(packed[: len(packed) * 3 // 4])
    assert "gzip" in cli("check", "cut.reel.gz", status=1).stdout
    cli("recover", "cut.reel.gz")
    assert 0 < counts(tracereel.open("cut.recovered.reel", strict=True)).total() < CALLS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"print('hello')\n", "not a trace"),
        (b"\x89REEL\r\n", "cut inside its header"),
        (b"\x89REEL\n\x1a" + bytes(100), "text mode"),
        (b"PK\3\4" + bytes(100), "zip"),
        (b"\x1f\x8b" + bytes(100), "gzip"),
    ],
)
def test_what_is_not_a_trace_gets_one_line(content, cause):
    Path("input").write_bytes(content)
    result = cli("stats", "input", status=2)
    (line,) = result.stderr.splitlines()
    assert line.startswith("tracereel: error: input: ")
    assert cause in line
    assert result.stdout == ""


@pytest.mark.parametrize("command", ["info", "check", "recover", "sql", "convert"])
def test_every_command_refuses_a_missing_file_a_folder_and_a_pipe(command):
    os.mkdir("folder")
    run("mkfifo", "pipe")
    more = {"sql": ["select 1"], "convert": ["out.reel"]}.get(command, [])
    for name in ("missing", "folder", "pipe"):
        (line,) = cli(command, name, *more, status=2).stderr.splitlines()
        assert f": {name}: " in line
