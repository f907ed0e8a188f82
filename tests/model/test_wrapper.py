"""A wrapper forwards all of Source, but never a shortcut to rows that it changes."""

import inspect
from unittest import mock

import pytest
from support import DATA

from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import TIME_RANGE_TABLES, Source
from tracereel._model.wrapper import SourceWrapper
from tracereel.formats._registry import open_source

#: Each shortcut of Source: arguments to call it with, and the tables that it depends on.
SHORTCUTS = {
    "zone_sites": ((), {"zones", "sites"}),
    "zone_times": ((), {"zones"}),
    "independent_zones": ((), {"zones"}),
    "remaining_zones": ((), {"zones"}),
    "zone_preview": ((), {"zones"}),
    "unfinished_zones": ((), {"zones"}),
    "row_count": (("frames",), {"frames"}),
    "time_range": ((), set(TIME_RANGE_TABLES)),
    "event_schemas": ((), {"events"}),
    "event_batches": ((["name"], (0, 5)), {"events"}),
    "stored_series": ((), {"counters"}),
    "has_switches": ((), {"switches"}),
}
ALWAYS_FORWARDED = {"verify": (), "close": (), "report_damage": ([{"reason": "cut"}], "advice")}
SHARED_ATTRIBUTES = {"name", "format", "version", "is_strict", "side_files", "damage", "metadata"}
SHARED_ATTRIBUTES |= {"is_being_written", "is_own_code_view"}
#: These use only other members, so they are right for a wrapper as they are.
DERIVED = {"table", "check", "checked_metadata", "refuse_to_be_replaced", "remove_when_closed"}


class Empty(Source):
    def read(self, table, window):
        return iter(())


class Without(SourceWrapper):
    """It has no rows in the changed tables."""

    def read_changed(self, table, window):
        return iter(())


@pytest.fixture
def reel():
    source = open_source(str(DATA / "version-1.reel"))
    yield source
    source.close()


def test_every_member_of_source_is_handled():
    """If this fails, handle the new member in SourceWrapper and JoinedSource, and list it above."""
    members = {name for name in dir(Empty("")) if not name.startswith("_")}
    overridden = {*SHORTCUTS, *ALWAYS_FORWARDED, "read", "batches"}
    assert members == overridden | SHARED_ATTRIBUTES | DERIVED
    assert overridden <= vars(SourceWrapper).keys()
    for name in overridden:
        signatures = (inspect.signature(getattr(kind, name)) for kind in (Source, SourceWrapper))
        assert next(signatures) == next(signatures), name


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_is_forwarded_unless_one_of_its_tables_is_changed(name):
    arguments, tables = SHORTCUTS[name]
    for changed in SCHEMAS:
        source = Empty("")
        with mock.patch.object(source, name) as shortcut:
            result = getattr(Without(source, [changed]), name)(*arguments)
        if changed in tables:
            shortcut.assert_not_called()
        else:
            shortcut.assert_called_once_with(*arguments)
            assert result is shortcut.return_value


@pytest.mark.parametrize("name", ALWAYS_FORWARDED)
def test_what_concerns_the_file_is_always_forwarded(name):
    source = Empty("")
    with mock.patch.object(source, name) as method:
        getattr(Without(source), name)(*ALWAYS_FORWARDED[name])
    method.assert_called_once_with(*ALWAYS_FORWARDED[name])


def test_attributes_are_those_of_the_wrapped_source(reel):
    reel.is_strict = True
    wrapper = Without(reel)
    assert [n for n in SHARED_ATTRIBUTES if getattr(wrapper, n) is not getattr(reel, n)] == []


def test_shortcuts_follow_the_changed_rows(reel):
    assert reel.row_count("zones")
    assert reel.zone_preview().unread
    wrapper = Without(reel, ["zones"])
    preview = wrapper.zone_preview()
    assert (wrapper.row_count("zones"), preview.unread, list(preview.others)) == (0, [], [])
    assert [*wrapper.zone_times(), *wrapper.independent_zones(), *wrapper.remaining_zones()] == []
    assert wrapper.table("sites") == reel.table("sites")
    assert Without(reel).time_range() is None


def test_damage_is_among_the_losses_once():
    source = Empty("")
    wrapper = Without(Without(source, []), [])
    with pytest.warns(match="cut"):
        wrapper.report_damage([{"reason": "cut"}])
    assert wrapper.table("losses")["reason"].to_pylist() == ["cut"]
