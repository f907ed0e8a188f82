"""The commands. Each is a module with its ARGUMENTS and a function of its name."""

import gc
import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import tracereel
from tracereel._cli.parsing import Parser
from tracereel._cli.record_options import DESCRIPTION
from tracereel._cli.signals import ending_cleanly
from tracereel._errors import UsageError

_SUMMARIES = {
    "record": DESCRIPTION,
    "attach": "Record a Python process that is already running, and then leave it as it was.",
    "dump": "Show what each thread of a running Python process is doing, or waiting for.",
    "capture": "Capture from a running program that listens: tracereel's, or easy_profiler's.",
    "explain": "Say why it was slow: slow requests, repeated queries, hot code and more.",
    "info": "Show what a trace holds, what it lacks, and what was running when it ended.",
    "stats": "Show calls and times for each function; or lines, waits, locks, memory and more.",
    "metrics": "Show what the counters did during each function, zone or kernel.",
    "sql": "Run SQL over a trace's tables: zones, sites, tracks, counters and the rest.",
    "events": "Print a CTF trace's events in time order.",
    "convert": "Write a trace in another format, recompress it, or cut a part out of it.",
    "diff": "Show what became slower or faster, and why. Can fail on a regression.",
    "merge": "Put several traces of any formats on one timeline.",
    "view": "Open a trace's timeline in the browser.",
    "report": "Write a self-contained page with a trace's summary, statistics and flame graph.",
    "check": "Verify every byte of a trace. Exit with 1 if it is not whole.",
    "recover": "Finish a recording whose collector died, or save the sound parts of a damaged one.",
}


def run(words: Sequence[str]) -> int:
    name = words[0] if words else None
    if name == "--version":
        print(f"tracereel {tracereel.__version__}")
        return 0
    if name in (None, "-h", "--help"):
        _print_help()
        return 0 if name else 2
    if name not in _SUMMARIES:
        raise UsageError(f"there is no command {name!r}; the commands are {', '.join(_SUMMARIES)}")
    if name in ("record", "attach", "dump", "recover") and sys.platform != "linux":
        raise UsageError(f"{name} needs Linux; the commands that read a trace work here")
    if name == "record":
        # Its options end where the program's begin.
        return _import_command(name).record(words[1:]) or 0
    module = _import_command(name)
    command = getattr(module, name)
    parser = Parser(
        name, {"": module.ARGUMENTS}, description=_SUMMARIES[name], epilog=command.__doc__
    )
    if name in ("attach", "dump"):  # They read no trace, and must start fast.
        return command(**parser.parse(words[1:])) or 0
    with ending_cleanly():
        arguments = parser.parse(words[1:])
        with _reading(name, arguments):
            return command(**arguments) or 0


def _import_command(name: str) -> ModuleType:
    gc.disable()  # What imports make is never garbage, so no collection need look at it.
    module = importlib.import_module(f"tracereel._cli.commands.{name}")
    gc.freeze()
    gc.enable()
    return module


def _reading(name: str, arguments: Mapping[str, object]) -> AbstractContextManager[None]:
    """Import what reading takes. Inside the block, pyarrow and DuckDB do not find pandas."""
    from tracereel._columnar import fast_start

    fast_start.use_one_blas_thread()
    # The first two may read nothing, and Dask compares its packages with those of its workers.
    if name in ("capture", "recover") or "scheduler" in arguments:
        return nullcontext()
    fast_start.import_libraries()
    return fast_start.hidden("pandas")


def _print_help() -> None:
    print("usage: tracereel [--version] COMMAND [ARGS]...\n")
    print("Record every call of a Python program, and find out where its time went.\n")
    for name, summary in _SUMMARIES.items():
        print(f"  {name:<9}{summary}")
    print("\n`tracereel COMMAND --help` lists a command's options.")
