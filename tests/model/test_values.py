"""`array_of` stands in for `pa.array`, which is its oracle."""

import numpy as np
import pyarrow as pa
import pytest

from tracereel._model.values import array_of, fill_null, scalar_of

KINDS = [
    *(pa.int8(), pa.int32(), pa.int64(), pa.uint16(), pa.uint64(), pa.float64(), pa.bool_()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.float32()),
    *(pa.list_(pa.int32()), pa.list_(pa.string())),
]
VALUES = [
    *([], [None], [0, -1, 127], [128, None], [2**63], [2**64], [-(2**63)], [2**53 + 1]),
    *([1.5, 2, None, float("inf")], [2.0], [True, None, False] * 5, [1, True], ["1"]),
    *(["", "a", None], ["größe", "\0", "🚀"], ["\ud800"], [b"\xff", None], [b"a", "b"]),
    *([np.int64(3), np.uint8(4)], [np.int64(-1)], [np.float64(0.5)], [np.True_], [np.str_("a")]),
    *([[1, None], None, [], (2,)], [["é"], []], [[]], [[1.5]], [[[1]]], [{"a": 1}], [[1], 1]),
]


def outcome(make, values, kind):
    try:
        array = make(values, kind)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        return type(error)
    array.validate(full=True)
    return array.type, array.null_count, array.to_pylist()


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_it_gives_and_raises_what_pyarrow_does(kind):
    for values in VALUES:
        assert outcome(array_of, values, kind) == outcome(pa.array, values, kind), values


def test_scalars_have_the_types_that_pyarrow_infers():
    for value in (True, 7, "é", b"\0"):
        assert scalar_of(value) == pa.scalar(value)
    assert fill_null(pa.array([1, None], pa.int32()), -1) == pa.array([1, -1], pa.int32())
