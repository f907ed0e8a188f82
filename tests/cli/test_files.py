"""Which files a command reads, and which it may replace."""

import os
import shutil
from pathlib import Path

import pytest
from in_process import command, command_json
from support import DATA, TRACEREEL, counts, run

import tracereel

FUNCTIONS = DATA / "ctf/lttng-ust/cyg-profile"
SYMBOLS = DATA / "ctf/expected/lttng-ust/cyg-profile.symbols.json"


@pytest.fixture(autouse=True)
def files():
    Path("two").mkdir()
    for name in "ab":
        with tracereel.Writer(f"two/{name}.reel") as writer:
            writer.zone("thread", name, 0, 1000)
    shutil.copy(SYMBOLS, "symbols.json")
    shutil.copytree(DATA / "oneprof/two-tiles", "gpu")


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("report two/a.reel -o two/b.reel", "two/b.reel"),
        ("diff two/a.reel two/a.reel --html two/b.reel", "two/b.reel"),
        ("convert CTF symbols.json --symbols symbols.json", "symbols.json"),
        ("merge CTF two/a.reel -o symbols.json --symbols symbols.json", "symbols.json"),
        ("report gpu/result.4102.bin -o gpu/metric-list.txt", "gpu/metric-list.txt"),
        ("convert gpu/result.4102.bin gpu/data.4102.1.bin --to reel", "gpu/data.4102.1.bin"),
    ],
)
def test_no_input_or_other_trace_is_replaced(line, kept):
    before = Path(kept).read_bytes()
    words = (FUNCTIONS if word == "CTF" else word for word in line.split())
    assert f"{kept}: " in command(*words, status=2).stderr
    assert Path(kept).read_bytes() == before


def test_a_dash_keeps_its_place_among_the_files():
    shutil.copy("two/b.reel", "-")
    assert (
        "-: its extension names no format" in command("convert", "two/a.reel", "-", status=2).stderr
    )
    assert counts(tracereel.open("two/a.reel")) == {"a": 1}


def test_a_replaced_file_stays_private_and_a_shells_file_is_added_to():
    Path("out.folded").touch(0o600)
    command("convert", "two/a.reel", "out.folded")
    assert os.stat("out.folded").st_mode & 0o777 == 0o600
    first = Path("out.folded").read_text()
    run("sh", "-c", '"$0" convert two/b.reel /dev/stdout --to folded >> out.folded', TRACEREEL)
    assert Path("out.folded").read_text() == first + first.replace("a ", "b ")


def test_an_option_for_reading_goes_to_the_formats_that_have_it():
    both = FUNCTIONS, "two/a.reel", "--symbols", SYMBOLS
    command("merge", *both, "-o", "both.reel")
    for arguments in (both, ["both.reel"]):
        assert {"a", "main"} <= {row["name"] for row in command_json("stats", *arguments)}
    refusal = command("stats", "two/a.reel", "--pair-key", "x", status=2).stderr
    assert "the reel format has no option 'pair_key' (--pair-key)" in refusal


def test_a_command_for_one_trace_names_one_in_a_folder_of_them():
    assert "name one, such as two/a.reel" in command("info", "two", status=2).stderr
