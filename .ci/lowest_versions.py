"""Print each requirement of the package and of its extra `dask`, pinned to its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["dask"]:
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", requirement):
        sys.exit(f"pyproject.toml: {requirement!r} must have a lower bound, and nothing else")
    print(requirement.replace(">=", "=="))
