"""Each folder here is a target of `make fuzz`, and has inputs that once showed a fault."""

import resource
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent
INPUTS = sorted(path for path in HERE.glob("*/*") if path.parent.name != "__pycache__")


@pytest.fixture
def targets(monkeypatch):
    """With too little memory for the sizes that the inputs declare."""
    monkeypatch.syspath_prepend(HERE.parent.parent / "fuzz")
    import targets

    before = resource.getrlimit(resource.RLIMIT_DATA)
    most = psutil.Process().memory_info().data + (2 << 30)
    resource.setrlimit(resource.RLIMIT_DATA, (most, before[1]))
    yield targets
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_only_a_trace_error_comes_out(targets, path):
    targets.run(path.parent.name, path.read_bytes())
