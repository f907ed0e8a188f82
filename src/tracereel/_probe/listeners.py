"""Recording what is not a call: garbage collections and log records."""

import gc
import sys

from tracereel._probe import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from logging import LogRecord
    from types import ModuleType
    from typing import Any


class _LogRecorder:
    """A factory of log records that also notes each. A handler would change what is printed.

    Until the program imports `logging`, it waits as an import hook: importing that module early
    would hide the program's own modules behind those that it imports.
    """

    def __init__(self) -> None:
        self._logging: Any = None
        self._is_on = True
        if "logging" in sys.modules:
            self._wrap(sys.modules["logging"])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name != "logging":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_wrap(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == name:  # A loader may serve other modules too.
                    self._wrap(module)

            loader.exec_module = execute_and_wrap
        return spec

    def remove(self) -> None:
        self._is_on = False  # The program may have wrapped it in a factory of its own.
        self._stop_waiting()
        if self._logging and self._logging.getLogRecordFactory() is self:
            self._logging.setLogRecordFactory(self._inner)

    def __call__(self, *args: object, **kwargs: object) -> "LogRecord":
        record: LogRecord = self._inner(*args, **kwargs)
        if self._is_on and record.name is not None:  # Else it is a blank for `makeLogRecord`.
            try:
                text = self._text_of(record)
                error = repr(record.exc_info[1]) if record.exc_info and record.exc_info[1] else None
            except Exception as failure:  # which is for the program's handlers to report
                text = record.msg if isinstance(record.msg, str) else "(no text)"
                error = f"it cannot be formatted: {type(failure).__name__}"
            level = str(record.levelname).lower()
            _native.note_log(text, level, record.name, record.pathname, record.lineno, error)
        return record

    def _stop_waiting(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def _wrap(self, logging: "ModuleType") -> None:
        self._stop_waiting()
        if hasattr(logging, "setLogRecordFactory") and self._is_on and not self._logging:
            self._logging, self._inner = logging, logging.getLogRecordFactory()
            logging.setLogRecordFactory(self)

    def _text_of(self, record: "LogRecord") -> str:
        if type(record).getMessage is not self._logging.LogRecord.getMessage:
            return str(record.getMessage())
        # The same, without a call that would be counted among the program's.
        return str(str(record.msg) % record.args if record.args else record.msg)


_log_recorder: _LogRecorder | None = None


def install(collection_zones: bool, collection_rows: bool, log_records: bool) -> None:
    global _log_recorder
    if collection_zones and _native.on_collection not in gc.callbacks:
        gc.callbacks.append(_native.on_collection)
    if collection_rows and _native.time_collection not in gc.callbacks:
        gc.callbacks.append(_native.time_collection)
    if log_records and not _log_recorder:
        _log_recorder = _LogRecorder()


def remove() -> None:
    global _log_recorder
    for callback in (_native.on_collection, _native.time_collection):
        if callback in gc.callbacks:
            gc.callbacks.remove(callback)
    if _log_recorder:
        _log_recorder.remove()
    _log_recorder = None
