"""What a writer leaves when it is killed."""

import sys
from pathlib import Path

from support import start

import tracereel

WRITES_FOR_EVER = """
import sys
from tracereel.formats.tracy import container
file = container.open(sys.argv[1], "wb")
print("open", flush=True)
input()
"""


def test_the_next_writer_removes_only_what_a_killed_one_left():
    def write():
        with tracereel.Writer("a.tracy") as writer:
            writer.zone("main", "f", 0, 1)
        return len(list(Path().glob(".*.part")))

    processes = [start(sys.executable, "-c", WRITES_FOR_EVER, n)[0] for n in ("a.tracy", "b.tracy")]
    assert write() == 2
    for process in processes:
        process.kill()
        process.wait()
    assert write() == 1
