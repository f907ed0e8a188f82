"""For tests whose programs go at the sampler's pace. See programs/paced."""

import os
import struct
from pathlib import Path

import pytest
from support import PROGRAMS, wait_until

_FOLDER = str(PROGRAMS / "paced")


@pytest.fixture(autouse=True)
def paced(monkeypatch):
    """A module that imports this has it in all its tests."""
    monkeypatch.setenv("PYTHONPATH", _FOLDER)


def paced_environment():
    return os.environ | {"PYTHONPATH": _FOLDER}


def _progress():
    return struct.unpack_from("qq", Path("progress").read_bytes())


def wait_for_looks(count):
    wanted = _progress()[0] + count
    wait_until(lambda: _progress()[0] >= wanted)


def late_ns():
    """For how long the sampler was stalled. That time may be on any line, or on none."""
    return _progress()[1]
