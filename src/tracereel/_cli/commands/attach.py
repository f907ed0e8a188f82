"""`tracereel attach`."""

import signal
from typing import TYPE_CHECKING, Any

from tracereel._api.attach import record_process
from tracereel._cli.parsing import Argument
from tracereel._cli.record_options import SERVING, VIEW, recording_sections, take_viewing
from tracereel._cli.summary.closing import Summary
from tracereel._cli.terminal import say, say_children_left_out, warn
from tracereel._util.files import allow_many_open_files
from tracereel._util.units import parse_seconds
from tracereel._util.wording import cut_short

if TYPE_CHECKING:
    from tracereel._collector.attach.recorder import AttachRecorder

_WIDEST_COMMAND = 60

ARGUMENTS = (
    Argument("pid", "PID", "A running Python process, which need not have tracereel.", type=int),
    Argument("--seconds", "N|TIME", "Stop after this long, and not at Ctrl-C."),
    Argument("--children", None, "Its descendants too, present and future."),
    *(
        argument.in_group(title)
        for title, arguments in {**recording_sections(), "Viewing": [VIEW, *SERVING]}.items()
        for argument in arguments
    ),
)


def attach(
    pid: int, seconds: str | None = None, children: bool = False, quiet: bool = False, **given: Any
) -> None:
    length = None if seconds is None else parse_seconds(seconds)
    serving = take_viewing(given)
    allow_many_open_files()

    def on_start(recorder: "AttachRecorder") -> None:
        command = cut_short(" ".join(recorder.command), _WIDEST_COMMAND)
        others = len(recorder.visits.current.keys() - {recorder.pid})
        who = f"process {recorder.pid} ({command})"
        who += f" and {others:,} more" if others else ""
        if recorder.address:
            say(f"Listening on {recorder.address} for {who}; `tracereel capture` records it.")
        elif not quiet:
            say(f"Recording {who} {'until Ctrl-C' if length is None else f'for {length:g} s'}.")
        if not quiet and not children:
            say_children_left_out(recorder.python_children)

    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    keywords = given | {"children": children}
    recorder, ending = record_process(pid, length, keywords, signals, warn, on_start)
    Summary(recorder.command, quiet, keeps_pid=False).after_the_program(recorder, ending)
    if serving is not None:
        from tracereel._cli.commands.view import view
        from tracereel._cli.signals import ending_cleanly

        with ending_cleanly():
            view(recorder.path, **serving)
