"""MetricStorage and MetricReader, against plain files."""

import array
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracereel
from tracereel.formats.oneprof import MetricReader, MetricStorage


@pytest.mark.parametrize(
    ("count", "names"),
    [(0, ["data.7.raw"]), (1, ["data.7.0.raw"]), (2, ["data.7.0.raw", "data.7.1.raw"])],
)
def test_file_names(count, names):
    Path(names[0]).write_text("an earlier run")
    MetricStorage(count, 7, "raw").close()
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == dict.fromkeys(names, b"")


@given(
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 9, 70_000]))), st.integers(0, 30)
)
def test_a_file_is_what_was_appended(appends, buffer_size):
    wanted = [b"", b""]
    with MetricStorage(count=2, pid=7, ext="raw", path=Path(), buffer_size=buffer_size) as storage:
        for number, (storage_id, size) in enumerate(appends):
            storage.append(data := bytes([number % 256]) * size, storage_id=storage_id)
            wanted[storage_id] += data
        storage.flush()
        assert [Path(f"data.7.{n}.raw").read_bytes() for n in range(2)] == wanted


def test_any_bytes_like_object_is_taken():
    grid = np.arange(40_000, dtype="<u4").reshape(200, 200)
    things = [
        bytearray(b"a"),
        memoryview(b"abcd")[::2],
        array.array("d", [1.5]),
        grid,
        grid.T,
        grid[:1],
    ]
    with MetricStorage(0, 7, "raw") as storage:
        for thing in things:
            storage.append(thing, np.int64(0))
        for arguments in (("text",), (b"a", 1), (b"a", -1)):
            with pytest.raises(tracereel.UsageError):
                storage.append(*arguments)
    assert Path("data.7.raw").read_bytes() == b"".join(memoryview(t).tobytes() for t in things)
    with pytest.raises(tracereel.UsageError, match="closed"):
        storage.append(b"late")


def test_a_buffer_holds_data_back_and_is_allocated_as_it_is_used():
    before = psutil.Process().memory_info().vms
    with MetricStorage(8, 7, "raw", buffer_size=1 << 30) as storage:
        storage.append(bytes(1000))
        assert psutil.Process().memory_info().vms - before < 1 << 29
        assert not os.path.getsize("data.7.0.raw")
    assert os.path.getsize("data.7.0.raw") == 1000


def test_threads_keep_their_records_whole_and_in_order():
    def append(thread):
        for number in range(5000):
            storage.append(np.full(9000 if number % 500 == 0 else 2, thread * 10_000 + number))

    with MetricStorage(0, 7, "raw", buffer_size=1000) as storage, ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    values = np.fromfile("data.7.raw", np.int64)
    assert Counter(Counter(values.tolist()).values()) == {9000: 40, 2: 19_960}
    assert np.count_nonzero(np.diff(values)) == 19_999
    assert all((np.diff(values[values // 10_000 == thread]) >= 0).all() for thread in range(4))


def test_opening_is_all_or_nothing():
    Path("data.7.0.raw").write_text("kept")
    os.mkdir("data.7.2.raw")
    with pytest.raises(tracereel.FileError, match=r"data\.7\.2\.raw.*directory"):
        MetricStorage(3, 7, "raw")
    assert Path("data.7.0.raw").read_text() == "kept"
    with pytest.raises(tracereel.FileError, match=r"data\.7\.1\.raw.*No such file"):
        MetricReader(2, 7, "raw")


def test_a_failed_write_is_never_silent():
    os.symlink("/dev/full", "data.7.0.raw")
    storage = MetricStorage(2, 7, "raw")
    storage.append(b"lost", 0)
    storage.append(b"kept", 1)
    for action in (storage.flush, lambda: storage.append(b"more"), storage.close):
        with pytest.raises(tracereel.FileError, match=r"data\.7\.0\.raw.*No space"):
            action()
    assert Path("data.7.1.raw").read_bytes() == b"kept"


def test_the_readers_operations():
    Path("data.7.0.bin").write_bytes(b"0123456789")
    Path("data.7.1.bin").write_bytes(b"abcd")
    with MetricReader(count=2, pid=7, ext="bin", path=".") as reader:
        assert [reader.read_chunk(4) for _ in range(4)] == [b"0123", b"4567", b"89", b""]
        assert [reader.read_next(2, storage_id=1) for _ in range(3)] == [b"ab", b"cd", None]
        assert reader.read(7, 3) == b"789"
        with pytest.raises(tracereel.FormatError, match=r"data\.7\.0\.bin"):
            reader.read(7, 4)
        reader.reset()
        assert reader.read_next(8) == b"01234567"
        with pytest.warns(tracereel.TraceWarning, match="2 bytes of a record"):
            assert reader.read_next(8) is None
        assert (reader.read_chunk(1 << 60), reader.read_chunk(9, 1)) == (b"89", b"abcd")
