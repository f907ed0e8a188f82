"""Print requirements from pyproject.toml, for the Makefile to give to pip.

The argument is the name of an extra, `build` for the build tools, or `lowest` for the requirements
of the package and of its extra `dask`, each pinned to its lower bound.
"""

import re
import sys
import tomllib
from pathlib import Path


def lowest(requirement):
    requirement = requirement.partition(";")[0]  # The Makefile splits words, as a marker has.
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", requirement):
        sys.exit(f"pyproject.toml: {requirement!r} must have a lower bound, and nothing else")
    return requirement.replace(">=", "==")


settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
extras = settings["project"]["optional-dependencies"]
groups = extras | {
    "build": settings["build-system"]["requires"],
    "lowest": map(lowest, settings["project"]["dependencies"] + extras["dask"]),
}
if sys.argv[1] not in groups:
    sys.exit(f"pyproject.toml has no extra {sys.argv[1]!r}")
print(*groups[sys.argv[1]], sep="\n")
