"""`tracereel check`."""

import shlex
import warnings

from tracereel._cli import options
from tracereel._cli.reading import reading
from tracereel._cli.terminal import counted, printable
from tracereel._errors import TraceWarning

ARGUMENTS = (options.TRACE,)


def check(trace: str) -> int:
    from tracereel.formats._reel._reader import ReelSource

    warnings.simplefilter("ignore", TraceWarning)
    with reading(trace, strict=False) as source:
        source.check()
        if not source.damage:
            events = source.row_count("events")
            held = counted(source.row_count("zones"), "zone")
            held += f" and {counted(events, 'event')}" if events else ""
            print(printable(f"{trace}: whole, with {held}"))
            return 0
        for fault in source.damage:
            print(printable(f"{trace}: {fault['reason']}"))
        if not (isinstance(source, ReelSource) and source._file.is_being_written):
            command = "recover {}" if source.format == "reel" else "convert {} OUT.reel"
            print(
                printable(
                    f"`tracereel {command.format(shlex.quote(trace))}` saves the sound parts."
                )
            )
    return 1
