"""Cutting rows of samples in time, and reading their stacks."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tracereel._model.samples import SiteLines, cut_to_range, stacks_of, weights_of, with_stacks
from tracereel._model.schemas import SCHEMAS, batch_from_rows

DAY = 86_400 * 10**9


def batch(*rows):
    return batch_from_rows(SCHEMAS["samples"], rows)


@given(st.integers(2, 50), st.integers(0, 400), st.integers(-5, 500), st.integers(0, 500))
def test_a_range_keeps_the_moments_in_it(count, span, low, length):
    moments = [7 + span * index // (count - 1) for index in range(count)]
    inside = [moment for moment in moments if low <= moment < low + length]
    row = {"ts_ns": 7, "last_ns": 7 + span, "count": count, "weight_ns": 10 * count}
    cut = cut_to_range(batch(row), (low, low + length)).select(list(row)).to_pylist()
    expected = [(inside[0], inside[-1], len(inside), 10 * len(inside))] if inside else []
    assert [tuple(piece.values()) for piece in cut] == expected


def test_the_pieces_of_a_long_wait_add_up_to_it():
    row = {"ts_ns": 0, "last_ns": 30 * DAY, "count": 259_200_001, "weight_ns": 30 * DAY + 12_345}
    windows = [(-(2**63), DAY + 1), (DAY + 1, 17 * DAY), (17 * DAY, 2**63 - 1)]
    pieces = [cut_to_range(batch(row), window).to_pylist()[0] for window in windows]
    assert pieces[0]["count"] == 8_640_001
    for column in ("count", "weight_ns"):
        assert sum(piece[column] for piece in pieces) == row[column]


def test_a_row_without_a_count_is_one_sample():
    rows = batch({"ts_ns": 5}, {"ts_ns": 9}, {"ts_ns": 0, "last_ns": 9, "count": 4})
    cut = cut_to_range(rows, (5, 9))
    assert cut["ts_ns"].to_pylist() == [5, 6]
    assert cut["weight_ns"].null_count == 2
    assert weights_of(rows, interval_ns=3).tolist() == [3, 3, 12]


def test_the_innermost_line_is_pythons():
    sites = pa.table({"category": [None, "native", None], "line": [10, None, 30]})
    stacks = [([2], [1]), ([1, 1, 0, 2], [0, 0, 12, 33]), ([1], [0]), ([], []), (None, None)]
    stacks += [([2, 0], None), ([2, 0], [5])]
    rows = batch(*({"stack": stack, "lines": lines} for stack, lines in stacks)).slice(1)
    where = SiteLines(sites)
    found = where.innermost(where.running(rows))
    assert [column.tolist() for column in found] == [[0, 1, -1, -1, 2, 2], [12, 0, 0, 0, 30, 0]]


def test_frames_are_dropped_with_their_lines():
    rows = batch({"stack": [3, 1, 2], "lines": [30, 10, 20]}, {"stack": [1], "lines": [11]})
    stacks = stacks_of(rows)
    assert stacks.outermost(np.isin(stacks.sites, [3, 2])).tolist() == [2, -1]
    kept = with_stacks(rows, stacks.only(stacks.sites != 1))
    assert (kept["stack"].to_pylist(), kept["lines"].to_pylist()) == ([[3, 2], []], [[30, 20], []])
