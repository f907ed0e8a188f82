import resource
from pathlib import Path

import psutil
import pytest


@pytest.fixture
def targets(monkeypatch):
    """With too little memory for the sizes that the inputs declare."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "fuzz")
    import targets

    before = resource.getrlimit(resource.RLIMIT_DATA)
    most = psutil.Process().memory_info().data + (2 << 30)
    resource.setrlimit(resource.RLIMIT_DATA, (most, before[1]))
    yield targets
    resource.setrlimit(resource.RLIMIT_DATA, before)
