"""Each folder here is a target of `make fuzz`, and has inputs that once showed a fault."""

from pathlib import Path

import pytest
from support import python

HERE = Path(__file__).parent
INPUTS = sorted(path for path in HERE.glob("*/*") if path.parent.name != "__pycache__")


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_only_a_trace_error_comes_out(targets, path):
    targets.run(path.parent.name, path.read_bytes())


def test_every_target_still_fits_the_code_that_it_calls(targets):
    for name in targets.TARGETS:
        targets.run(name, b"-rubbish")


def test_every_target_gets_seeds_that_are_not_empty(targets):
    python(Path(targets.__file__).with_name("seeds.py"), "seeds")
    assert {path.name for path in Path("seeds").iterdir()} == set(targets.TARGETS)
    assert all(path.stat().st_size > 1 for path in Path("seeds").glob("*/*"))
