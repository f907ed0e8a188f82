"""Chunks reach the file in their order, whichever thread packs them."""

import io
import threading

import pytest
import spec_reader

from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.layout import Kind
from tracereel.formats._reel.payloads import Payload


def test_others_pack_while_the_writer_is_behind():
    file, packers, last_is_packed = io.BytesIO(), {}, threading.Event()

    def payload(number):
        packers[number] = threading.current_thread().name
        if number == 0:
            assert last_is_packed.wait(60)
        elif number == 9:
            last_is_packed.set()
        return Payload(Kind.ROWS, b"%d" % number)

    with Appender(file, parse_settings()) as appender:
        for number in range(10):
            appender.add(payload, number)
        appender.flush()
        with appender.together():
            for number in range(10, 20):
                appender.add(payload, number)
        appender.flush()
    assert [int(chunk.payload) for chunk in spec_reader.chunks(file.getvalue())] == list(range(20))
    assert packers[9].startswith("tracereel-compress")
    assert {packers[number] for number in (0, *range(10, 20))} == {"tracereel-write"}


def test_nothing_follows_a_failure():
    done = []
    with Appender(io.BytesIO(), parse_settings()) as appender:
        with appender.together():
            appender.then(lambda: done.append("before"))
            appender.add(lambda: 1 // 0)
            appender.then(lambda: done.append("after"))
        with pytest.raises(ZeroDivisionError):
            appender.flush()
    assert done == ["before"]
