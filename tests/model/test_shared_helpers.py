"""The small classes and functions that many readers and writers share."""

import pickle
import signal
from contextlib import closing

import pyarrow as pa
import pytest

from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._model.metadata import Ending, check_metadata
from tracereel._util.ids import Interner, UniqueIds


def test_an_interner_numbers_each_key_once_in_the_order_of_first_use():
    defined = []
    ids = Interner(first=10, on_new=lambda key, number: defined.append((key, number)))
    assert [ids[key] for key in ("b", None, "b", "a")] == [10, 11, 10, 12]
    assert (ids.get("c"), "c" in ids) == (None, False)
    assert defined == list(ids.items()) == [("b", 10), (None, 11), ("a", 12)]


def test_an_interner_goes_on_counting_in_another_process():
    ids = Interner(first=1)
    assert ids["a"] == 1
    copy = pickle.loads(pickle.dumps(ids))
    assert (copy["b"], copy["a"]) == (2, 1)


def test_an_id_is_made_up_only_if_the_wanted_one_is_missing_or_taken():
    ids = UniqueIds([7, 101, None])
    assert [ids.claim(wanted, 100) for wanted in (0, 7, None, 0, 8)] == [0, 100, 102, 103, 8]
    assert [ids.claim(None, -1, step=-1) for _ in range(2)] == [-1, -2]


@pytest.mark.parametrize("rows", [3, 300_000], ids=["in memory", "in a file"])
def test_lists_of_spilled_batches_share_a_buffer_and_keep_their_schemas(rows):
    numbers = pa.record_batch({"n": pa.array(range(rows)), "empty": pa.nulls(rows, pa.string())})
    words = pa.record_batch({"word": ["a", None]})
    with closing(SpillBuffer()) as buffer:
        first, second = SpilledBatches(buffer), SpilledBatches(buffer)
        assert (len(first), list(first)) == (0, [])
        for batch in (numbers, words, numbers.slice(1), words.slice(0, 0)):
            first.append(batch)
            second.append(numbers)
        assert list(first) == [numbers, words, numbers.slice(1), words.slice(0, 0)]
        assert (len(second), second[-1], first[1]) == (4, numbers, words)


SOUND_METADATA = {
    "unix_offset_ns": -5,
    "kept_since_ns": 6,
    "begin_ns": 7,
    "ticks_per_second": 8,
    "switches": False,
    "counter_types": {"load": "u8"},
    "command": ["python", "my app.py"],
    "python": "3.11.2",
    "hook": "profile",
    "options": {"gc": True},
    "env": {"tracer_name": "lttng-ust", "tracer_major": 2, "tracer_minor": 13},
    "app_info": ["game"],
    "sections": [{"name": "loading"}],
    "skipped": {"samples": 2},
    "ending": {"clean": True, "returncode": 0, "how": "exit status 0"},
}


def test_sound_metadata_is_passed_on():
    checked = check_metadata(SOUND_METADATA)
    same = SOUND_METADATA.keys() - {"command", "env", "sections", "ending"}
    assert {key: getattr(checked, key) for key in same} == {k: SOUND_METADATA[k] for k in same}
    assert checked.command_line == "python 'my app.py'"
    assert (checked.tracer, checked.section_names) == ("lttng-ust 2.13", ["loading"])
    assert checked.ending == Ending(True, 0, "exit status 0")
    assert not checked.is_unfinished_recording
    assert check_metadata({"session": {}}).is_unfinished_recording


@pytest.mark.parametrize("odd", [None, 0.5, 2**63, -(2**64), [1], [{"name": 1}], [], {}])
def test_an_odd_entry_counts_as_missing(odd):
    assert check_metadata(dict.fromkeys(SOUND_METADATA, odd)) == check_metadata({})


def test_a_boolean_is_no_number_and_odd_items_are_dropped_alone():
    checked = check_metadata(
        {"begin_ns": True, "switches": 1, "skipped": {"a": 1, "b": "2"}, "counter_types": {"c": 8}}
    )
    assert (checked.begin_ns, checked.switches) == (None, None)
    assert (checked.skipped, checked.counter_types) == ({"a": 1}, {})


@pytest.mark.parametrize(
    ("ending", "returncode", "is_abnormal"),
    [
        ({"how": "exit status 3"}, 3, True),
        ({"how": "killed by SIGKILL", "clean": False}, -signal.SIGKILL, True),
        ({"how": "killed by signal 40"}, -40, True),
        ({"how": "killed by SIGNONSENSE"}, None, False),
        ({"how": "exit status 3", "returncode": None}, None, False),
        ({"clean": False}, None, True),
        ({"clean": False, "returncode": 0}, 0, False),
    ],
)
def test_an_ending_has_its_returncode_from_its_words_only_in_older_files(
    ending, returncode, is_abnormal
):
    found = check_metadata({"ending": ending}).ending
    assert (found.returncode, found.is_abnormal) == (returncode, is_abnormal)
