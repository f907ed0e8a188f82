"""An access log summary; planted: a module compiles thousands of regexes when imported."""

import importlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml

HEALTHY = "--healthy" in sys.argv
RULES = """\
import re

PATTERNS = {
    f"model{n}": rf"(?i)model{n}/(?P<major>\\d+)\\.(?P<minor>\\d+) \\((?:android|ios)[^)]*\\)"
    for n in range(18_000)
}
"""
EAGER = """
COMPILED = {name: re.compile(pattern) for name, pattern in PATTERNS.items()}


def identify(agent):
    return COMPILED[agent.split("/")[0]].match(agent)
"""
LAZY = """

def identify(agent):
    return re.match(PATTERNS[agent.split("/")[0]], agent)
"""


def read_log(count):
    for n in range(count):
        yield f"/page/{n % 90}\t200\tmodel{n % 25}/{n % 4}.{n % 10} (Android 14)"


def count_versions(lines, identify):
    versions = Counter()
    for line in lines:
        _, status, agent = line.split("\t")
        if status == "200" and (match := identify(agent)):
            versions[match["major"]] += 1
    return dict(versions)


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "device_rules.py").write_text(RULES + (LAZY if HEALTHY else EAGER))
        sys.path.insert(0, folder)
        rules = importlib.import_module("device_rules")
        print(yaml.safe_dump(count_versions(read_log(40_000), rules.identify)), end="")


if __name__ == "__main__":
    main()
