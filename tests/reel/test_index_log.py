"""A long recording's index waits outside memory, and may be left out."""

import tempfile
import tracemalloc

from tracereel.formats._reel.index_log import IndexLog

HEADERS = [number.to_bytes(64) for number in range(50_000)]


def filled():
    log = IndexLog()
    for header in HEADERS:
        log.add(header)
    return log


def test_it_is_whole_and_takes_little_memory():
    tracemalloc.start()
    log = filled()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert log.read() == b"".join(HEADERS)


def test_without_a_temporary_folder_there_is_no_index(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    assert filled().read() is None
