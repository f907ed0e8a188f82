"""The `tracereel` command, and the one place where errors become a line and an exit status."""

import io
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

from tracereel._cli import commands
from tracereel._cli.terminal import say, warn
from tracereel._errors import TraceError, TraceWarning


def main() -> NoReturn:
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", TraceWarning)
    stdout: Any = sys.stdout
    if stdout:
        stdout.reconfigure(errors="backslashreplace")
    else:
        sys.stdout = io.StringIO()  # It was closed, and stays so for a recorded program.
    try:
        status = _run()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except (TraceError, OSError) as error:
        say(f"tracereel: error: {error}")
        status = 2
    except commands.Terminated:
        status = 128 + signal.SIGTERM
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except MemoryError:
        say("tracereel: error: out of memory")
        status = 2
    # Every file is closed, and shutting pyarrow and DuckDB down would only take time.
    os._exit(status)


def _run() -> int:
    try:
        status = commands.run(sys.argv[1:])
    except SystemExit as exit_:
        status = int(exit_.code or 0)
    sys.stdout.flush()
    return status


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    warn(str(message))
