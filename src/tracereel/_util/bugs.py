"""Reporting our own bugs where a traceback cannot simply be printed, as in a server."""

import sys

import tracereel
from tracereel._util.scratch import users_temporary_folder


def report_bug(error: BaseException) -> str:
    """Save the traceback, and return the words that tell the user where it is."""
    import tempfile
    import traceback

    summary = f"a bug in tracereel ({type(error).__name__}: {error})"
    trace = "".join(traceback.format_exception(error))
    try:
        descriptor, path = tempfile.mkstemp(".txt", "tracereel-bug-", users_temporary_folder())
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"tracereel {tracereel.__version__}, Python {sys.version}\n{trace}")
    except OSError:
        return f"{summary}; its traceback could not be saved:\n{trace}"
    return f"{summary}; its traceback is in {path}"


def explain_missing_package(error: ModuleNotFoundError) -> str:
    """Not a bug: tracereel may have been installed without its libraries, for marks alone."""
    return (
        f"this needs the package {error.name}, which is not installed in {sys.prefix};"
        " install tracereel there with its dependencies"
    )
