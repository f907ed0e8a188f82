"""The exceptions and the warning. Each message names the file and the cause."""


class TraceError(Exception):
    """The base of every error that tracereel raises about a trace or a recording."""


class FileError(TraceError):
    """The system refused to read or write a file."""


class FormatError(TraceError):
    """The file is not a trace, or is of a version that this release cannot read."""


class DamageError(TraceError):
    """The trace is cut or damaged, and was opened with `strict`."""


class UsageError(TraceError, ValueError):
    """An option, a value or a query makes no sense."""


class RecordingError(TraceError):
    """A recording could not be started."""


class TraceWarning(UserWarning):
    """Part of a trace could not be read or written, and the rest was."""
