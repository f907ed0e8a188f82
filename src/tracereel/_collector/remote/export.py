"""Turning a capture into what its client is sent, in a process of its own.

That process takes neither the collector's GIL nor its memory.
"""

import os
import pickle
import subprocess
import sys
from typing import NamedTuple

from tracereel._model.rows import Row
from tracereel._probe.environment import withdraw
from tracereel._util.bugs import report_bug
from tracereel.formats._easy_profiler.layout import Descriptors

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from tracereel._collector.remote.export_main import main; main()"
)
#: Precedes the reply, since start-up code may have printed something.
REPLY_MARK = b"\0reply\0"


class Request(NamedTuple):
    #: The recording's name, an open file of it, and its size between two rounds.
    path: str
    recording: int
    size: int
    output: int
    #: When the capture began, and when it did for this client. None if there is no capture.
    began_ns: int | None
    since_ns: int | None
    #: What the recording would say of itself only at its end.
    description: dict[str, str]
    more_losses: list[Row]
    has_ended: bool
    #: These are for a .prof. Without descriptors, a .reel is made.
    descriptors: Descriptors | None
    with_switches: bool


class Reply(NamedTuple):
    failure: str | None = None
    #: What the user should know about the capture.
    remarks: tuple[str, ...] = ()
    descriptors: Descriptors | None = None


def export(request: Request) -> Reply:
    # NumPy's idle threads would spin on a core that the program needs.
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    withdraw(environment)
    done = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM, *sys.path],
        input=pickle.dumps(request),
        capture_output=True,
        pass_fds=[request.recording, request.output],
        env=environment,
        start_new_session=True,
        check=False,
    )
    if done.returncode == 0 and REPLY_MARK in done.stdout:
        reply: Reply = pickle.loads(done.stdout.partition(REPLY_MARK)[2])
        return reply
    if done.returncode < 0 and not done.stderr:
        return Reply(f"its conversion was killed by signal {-done.returncode}")
    crash = RuntimeError(f"the conversion of a capture ended with status {done.returncode}")
    crash.add_note(done.stderr.decode(errors="backslashreplace"))
    return Reply(report_bug(crash))
