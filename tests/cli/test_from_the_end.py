"""A time with a minus counts back from the trace's end."""

import pytest
from in_process import command_json

import tracereel


@pytest.mark.parametrize("copies", [1, 2])
def test_since_and_until(copies):
    for number in range(copies):
        with tracereel.Writer(f"{number}.reel") as writer:
            writer.zone("main", "early", 1000, 600)
            writer.zone("main", "late", 1600, 400)
    rows = command_json("stats", "?.reel", "--since", "-500ns", "--until=-100ns")
    totals = {row["name"]: row["total_ns"] for row in rows}
    assert totals == {"early": 100 * copies, "late": 300 * copies}
