"""`tracereel check`."""

import shlex
import warnings

from tracereel._cli import options
from tracereel._cli.kept import Scope
from tracereel._cli.reading import open_trace
from tracereel._errors import TraceWarning
from tracereel._util.wording import counted, printable

ARGUMENTS = (options.TRACE,)


def check(trace: str) -> int:
    warnings.simplefilter("ignore", TraceWarning)
    with open_trace(trace, scope=Scope.NONE_LEFT_OUT) as opened:
        if not (faults := opened._faults()):
            held = counted(opened._row_count("zones"), "zone")
            if events := opened._row_count("events"):
                held += f" and {counted(events, 'event')}"
            print(printable(f"{trace}: whole, with {held}"))
            return 0
        for fault in faults:
            print(printable(f"{trace}: {fault}"))
        if not opened._is_being_written():
            path = shlex.quote(trace)
            command = f"recover {path}" if opened.format == "reel" else f"convert {path} OUT.reel"
            print(printable(f"`tracereel {command}` saves the sound parts."))
    return 1
