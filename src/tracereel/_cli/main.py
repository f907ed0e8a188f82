"""The `tracereel` command, and the one place where errors become a line and an exit status."""

import io
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

from tracereel._cli import commands
from tracereel._cli.terminal import say, warn
from tracereel._errors import FileError, TraceError, TraceWarning


def main() -> NoReturn:
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", TraceWarning)
    # One that was closed stays so for a recorded program.
    sys.stdout = _text_output() if sys.stdout else io.StringIO()
    try:
        status = _run()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except (TraceError, OSError) as error:
        say(f"tracereel: error: {error}")
        status = 2
    except KeyboardInterrupt as interrupt:
        status = 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
    except ModuleNotFoundError as error:
        from tracereel._util.bugs import explain_missing_package

        say(f"tracereel: error: {explain_missing_package(error)}")
        status = 2
    except MemoryError:
        say("tracereel: error: out of memory")
        status = 2
    # Every file is closed, and shutting pyarrow and DuckDB down would only take time.
    os._exit(status)


class _StandardOutput(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FileError(f"standard output: cannot write: {error.strerror}") from error


def _text_output() -> io.TextIOWrapper:
    file = io.BufferedWriter(_StandardOutput(sys.stdout.fileno(), "w", closefd=False))
    encoding, is_terminal = sys.stdout.encoding, file.isatty()
    return io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=is_terminal)


def _run() -> int:
    try:
        return commands.run(sys.argv[1:])
    except SystemExit as exit_:
        return int(exit_.code or 0)
    finally:
        # A signal must not wait for a pager to read the rest.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            sys.stdout.flush()


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    warn(str(message))
