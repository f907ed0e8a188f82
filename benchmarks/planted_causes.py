"""Does `explain` name the cause that was planted in a program, and spare its healthy twin?

    python benchmarks/planted_causes.py PYTHON [SET ...] [--keep FOLDER] [--budget PERCENT]

Each set is a folder in `planted`, with twenty programs and their `answers.json`. PYTHON must have
the packages of the set's `requirements.txt`. With `--keep`, the recordings stay in that folder, and
those that it has already are only read again. With `--budget`, the programs are recorded under it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tracereel

PLANTED = Path(__file__).parent / "planted"
TRACEREEL = Path(sys.executable).with_name("tracereel")


def findings_of(python, program, options, folder, *arguments):
    budget = "".join(option for option in options if option.startswith("--budget"))
    path = Path(folder, f"{program.parent.name}-{program.stem}{''.join(arguments)}{budget}.reel")
    if not path.exists():
        command = [
            TRACEREEL,
            "record",
            "-q",
            *options,
            "-o",
            path,
            "--",
            python,
            program,
            *arguments,
        ]
        subprocess.run(command, capture_output=True, timeout=120, cwd=folder, check=False)
    with tracereel.open(path) as trace:
        return trace.explain().to_pylist()


def names_the_cause(finding, answer):
    """Where the answer has a line, a holder or a cycle of functions, it must give those too."""
    text = finding["text"]
    needed = [*answer.get("functions", []), *([answer["holder"]] if "holder" in answer else [])]
    has_line = "source" not in answer or re.search(rf"(:|line ){answer['line']}\b", text)
    return (
        any(name in text for name in answer["names"])
        and all(n in text for n in needed)
        and has_line
    )


def score(python, programs, folder, options):
    answers = json.loads((programs / "answers.json").read_text())
    named = of_its_kind = spared = quiet = 0
    for file, answer in sorted(answers.items()):
        recording = python, programs / file, [*answer.get("options", []), *options], folder
        first = findings_of(*recording)[:3]
        naming = [row for row in first if names_the_cause(row, answer)]
        of_twin = [row["kind"] for row in findings_of(*recording, "--healthy")]
        named += bool(naming)
        of_its_kind += any(row["kind"] == answer["kind"] for row in naming)
        spared += answer["kind"] not in of_twin
        quiet += not of_twin
        kinds = " ".join(row["kind"] + ("*" if row in naming else "") for row in first)
        print(f"{file:32} {answer['kind']:15} {kinds:45} twin: {' '.join(of_twin)}", flush=True)
    print(
        f"{programs.name}, of {len(answers)}: {named} named in the first three findings (*),"
        f" {of_its_kind} by one of the planted kind; {spared} twins have none of that kind,"
        f" and {quiet} have none at all\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="*", default=sorted(p.name for p in PLANTED.glob("*/")))
    parser.add_argument("--keep", type=lambda path: Path(path).absolute())
    parser.add_argument("--budget", metavar="PERCENT")
    given = parser.parse_args()
    options = [f"--budget={given.budget}"] if given.budget else []
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in given.sets:
            score(given.python, (PLANTED / name).absolute(), folder, options)


if __name__ == "__main__":
    main()
