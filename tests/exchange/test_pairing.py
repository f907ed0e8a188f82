"""The pairer that Chrome, Perfetto and CTF share, against the same rules in plain Python."""

from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracereel._columnar.pairing import ANY_NAME, NONE, Repair, pair

EDGES = st.lists(
    st.tuples(st.integers(0, 1), st.integers(ANY_NAME, 2), st.booleans()), min_size=20, max_size=60
)
REPAIRS = st.builds(Repair, st.integers(1, 4), st.booleans(), st.booleans())


def paired(edges, repair):
    stacks, names, begins = np.array(edges, np.int64).reshape(-1, 3).T.copy()
    return pair(stacks, names, begins.astype(np.bool_), repair)


@given(EDGES, REPAIRS)
def test_each_repair_closes_the_begins_that_it_says(edges, repair):
    stacks, closed, unmatched = defaultdict(list), [], []
    for row, (key, name, is_begin) in enumerate(edges):
        stack = stacks[key]
        if is_begin:
            stack.append(row)
            continue
        found = [begin for begin in stack[-repair.reach :] if name in (ANY_NAME, edges[begin][1])]
        if not found and repair.falls_back_to_innermost:
            found = stack
        if not found:
            unmatched.append(row)
            continue
        index = stack.index(found[-1])
        ending = slice(index, None if repair.unwinds else index + 1)
        closed += [(begin, row) for begin in reversed(stack[ending])]
        del stack[ending]
    pairs = paired(edges, repair)
    assert list(zip(pairs.closed, pairs.partners[pairs.closed], strict=True)) == closed
    assert pairs.unmatched_ends.tolist() == unmatched
    assert pairs.still_open.tolist() == sorted(row for stack in stacks.values() for row in stack)


def test_a_batch_may_be_empty():
    assert not any(map(len, paired([], Repair(1))))


def test_a_lane_is_free_again_once_its_stack_has_ended():
    edges = [(7, 0, True), (8, 0, True), (8, 0, True), (7, 0, False), (9, 0, True), (6, 0, True)]
    groups, lanes = np.array([0, 0, 0, NONE, 0, 1], np.int32), np.full(6, NONE, np.int32)
    pairs = paired(edges, Repair(1))
    pairs.assign_lanes(groups, lanes)
    assert lanes.tolist() == [0, 1, 1, NONE, 0, 0]
    assert (pairs.parents[2], pairs.depths[2]) == (1, 1)
