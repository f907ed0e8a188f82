import os
from contextlib import suppress

import psutil
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def pools(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a working folder and a folder of pools to itself, and leaves no process."""
    folder = tmp_path_factory.mktemp("pools")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACEREEL_POOL_DIR", os.fspath(folder))
    yield folder
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
