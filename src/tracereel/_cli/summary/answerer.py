"""The process that reads a finished recording for the closing summary.

Importing NumPy and pyarrow takes longer than the reading, so it does that while the program runs.
The collector keeps its memory and its GIL, and a failure here cannot change the exit status.
"""

import gc
import json
import os
import select
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tracereel._probe.environment import withdraw

if TYPE_CHECKING:
    import subprocess  # A quiet recording has no need of it.

    from tracereel import Trace

#: A recording with more calls would keep its user waiting.
MOST_CALLS = 12_000_000
_CALLS_PER_ROW_OF_CONTEXT, _CALLS_PER_ROW_OF_SAMPLES = 30, 4
# Estimates for muted functions add zones, and look at each sample's stack.
_CALLS_PER_CALL_IF_MUTED, _CALLS_PER_SAMPLE_IF_MUTED = 5, 300
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from tracereel._cli.summary.answerer import main; main()"
)
_ENVIRONMENT = {
    # NumPy's idle threads would spin on a core that the program needs.
    "OPENBLAS_NUM_THREADS": "1",
    # Arrow's own allocator clears huge pages for each thread, which doubles a short reading's time.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # So that malloc uses a batch's memory again, and does not give it back.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
# It precedes the reply, since start-up code may have printed something.
_REPLY_MARK = b"\0reply\0"
# Beside a long run it gives its memory back, and another is started at the end.
_LONGEST_WAIT_SECONDS = 300
_LONGEST_READING_SECONDS = 30


class Answerer:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        import subprocess

        environment = {**_ENVIRONMENT, **os.environ}
        withdraw(environment)
        with suppress(OSError):  # With no process to spare, the summary is the plain one.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # A Ctrl-C is for the program.
            )

    def lines(self, path: str) -> list[str] | None:
        """None if there is no answer in good time. Ctrl-C gives up waiting."""
        import subprocess

        if not self._process or self._process.poll() is not None:
            self.start()
        if not self._process:
            return None
        try:
            with _interruptible():
                output, _ = self._process.communicate(os.fsencode(path), _LONGEST_READING_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            self._process.kill()
            return None
        reply: list[str] | None = json.loads(output.partition(_REPLY_MARK)[2] or "null")
        return reply


@contextmanager
def _interruptible() -> Iterator[None]:
    """The signals were the program's until it ended, and must not change the exit status now."""
    numbers = signal.SIGINT, signal.SIGTERM
    try:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        yield
    finally:
        for number in numbers:
            # Not SIG_IGN, which a viewer that follows would take for its user's wish.
            signal.signal(number, lambda number, frame: None)


def _in_calls(trace: "Trace") -> int:
    """How long it takes to read, as a number of calls."""
    rows = sum(map(trace._row_count, ("requests", "request_work", "queries", "http_calls")))
    in_samples = _CALLS_PER_ROW_OF_SAMPLES * trace._row_count("samples")
    in_zones = trace._row_count("zones")
    if in_samples and trace._has_muted_sites():
        in_zones *= _CALLS_PER_CALL_IF_MUTED
        in_samples = _CALLS_PER_SAMPLE_IF_MUTED * trace._row_count("samples")
    return in_zones + _CALLS_PER_ROW_OF_CONTEXT * rows + in_samples


def _lines(trace: "Trace") -> list[str] | None:
    from tracereel._cli.summary.answer import answer_lines
    from tracereel._cli.summary.sampled import sampled_lines

    if _in_calls(trace) <= MOST_CALLS:
        return answer_lines(trace)
    has_few_samples = _CALLS_PER_ROW_OF_CONTEXT * trace._row_count("samples") <= MOST_CALLS
    return sampled_lines(trace) if has_few_samples and trace._has_muted_sites() else None


def main() -> None:
    """Read a path from standard input, and reply with the lines."""
    from tracereel._columnar import fast_start

    fast_start.import_libraries()
    gc.disable()  # It ends soon, and collections would take a tenth of its time.
    with fast_start.hidden("pandas"):
        _answer()


def _answer() -> None:
    import numpy.ma  # noqa: F401
    import pyarrow.compute  # noqa: F401
    import zstandard  # noqa: F401

    import tracereel._analysis.explain.digest
    import tracereel._analysis.own_code.view
    import tracereel._api.trace
    import tracereel._cli.summary.answer
    import tracereel.formats._reel._reader
    from tracereel._util.bugs import report_bug

    sys.setswitchinterval(0.0002)  # Its threads hand each other many short batches.
    has_input, _, _ = select.select([0], [], [], _LONGEST_WAIT_SECONDS)
    if not has_input or not (path := os.fsdecode(sys.stdin.buffer.read())):
        os._exit(0)
    warnings.simplefilter("ignore", tracereel.TraceWarning)  # The collector has told of the gaps.
    try:
        lines = _lines(tracereel.open(path))
    except tracereel.TraceError:
        lines = None
    except Exception as error:
        lines = [*f"The findings are missing, through {report_bug(error)}".splitlines(), ""]
    sys.stdout.buffer.write(_REPLY_MARK + json.dumps(lines).encode())
    sys.stdout.flush()
    os._exit(0)
