"""How a program ended, as the file's `ending` has it."""

import signal
from typing import NotRequired, TypedDict

from tracereel._collector.collector import Collector


class Ending(TypedDict):
    #: Whether the program shut down in order.
    clean: bool
    how: str
    returncode: NotRequired[int]


def describe_exit(returncode: int, collector: Collector) -> Ending:
    """The ending of a program whose return code is known. It is negative for death by a signal."""
    left_in_order = collector.main_left_in_order
    if returncode < 0:
        # After a KeyboardInterrupt, Python shuts down in order and then dies by SIGINT.
        is_clean = left_in_order and returncode == -signal.SIGINT
        how = f"killed by {_signal_name(-returncode)}"
        if returncode == -signal.SIGTERM and _has_uvicorn_shut_down(collector):
            is_clean, how = True, f"{how}, after uvicorn had shut down"
    elif left_in_order:
        is_clean, how = True, f"exit status {returncode}"
    else:
        # A daemon's launcher leaves in this way, and so does a program that calls `exec`.
        is_clean, how = returncode == 0, f"exit status {returncode}, without Python's shutdown"
    return {"clean": is_clean, "how": how, "returncode": returncode}


def describe_unknown_exit(left_in_order: bool) -> Ending:
    how = "the program ended" if left_in_order else "the program died while recording"
    return {"clean": left_in_order, "how": how}


def _has_uvicorn_shut_down(collector: Collector) -> bool:
    """Once it has finished its requests, it raises the signal again in this function."""
    return any(
        site.function == "Server.capture_signals"
        and (site.file or "").endswith("/uvicorn/server.py")
        for site in collector.last_calls_of_main_process()
    )


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
