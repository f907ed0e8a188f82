"""Recording what is not a call: garbage collections and log records."""

import gc

from tracereel._probe import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from logging import LogRecord


class _LogTap:
    """A record factory. A handler would change what `basicConfig` and the last resort do."""

    def __init__(self, inner: "Callable[..., LogRecord]") -> None:
        self.inner = inner
        self.is_on = True

    def __call__(self, *args: object, **kwargs: object) -> "LogRecord":
        record = self.inner(*args, **kwargs)
        if self.is_on and record.name is not None:  # Else it is a blank for `makeLogRecord`.
            try:
                _note(record)
            except Exception:
                return record  # A bad format is for the program's handlers to report.
        return record


def _note(record: "LogRecord") -> None:
    # Not `getMessage`, which would be counted among the program's calls.
    text = str(record.msg) % record.args if record.args else str(record.msg)
    error = repr(record.exc_info[1]) if record.exc_info and record.exc_info[1] else None
    level = record.levelname.lower()
    _native.note_log(text, level, record.name, record.pathname, record.lineno, error)


_tap: _LogTap | None = None


def install(collections: bool, log_records: bool) -> None:
    global _tap
    if collections and _native.on_collection not in gc.callbacks:
        gc.callbacks.append(_native.on_collection)
    if log_records and not _tap:
        import logging

        _tap = _LogTap(logging.getLogRecordFactory())
        logging.setLogRecordFactory(_tap)


def remove() -> None:
    global _tap
    if _native.on_collection in gc.callbacks:
        gc.callbacks.remove(_native.on_collection)
    if _tap:
        import logging

        _tap.is_on = False  # The program may have wrapped it in a factory of its own.
        if logging.getLogRecordFactory() is _tap:
            logging.setLogRecordFactory(_tap.inner)
    _tap = None
