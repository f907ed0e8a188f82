"""`tracereel.dump`."""

import sys
import warnings
from typing import TYPE_CHECKING, Any

from tracereel._errors import RecordingError, TraceWarning, UsageError

if TYPE_CHECKING:
    from tracereel._collector.outside.dump import ProcessDump


def dump(pid: int, *, children: bool = False) -> list[dict[str, Any]]:
    """A row for each thread of a running Python process, which is neither stopped nor changed.

    A row has `pid`, `tid`, `thread`, `state`, `has_gil`, `lock`, `holder` and `stack`.
    The last is a list of `name`, `file` and `line`, innermost first. `children` adds descendants.
    """
    return [row for process in dump_processes(pid, children) for row in process.threads]


def dump_processes(pid: int, children: bool) -> "list[ProcessDump]":
    if sys.platform != "linux":
        raise UsageError("dump needs Linux; the commands that read a trace work here")
    from tracereel._collector.outside.dump import dump_process
    from tracereel._collector.outside.refusals import HasEnded
    from tracereel._collector.outside.target import open_targets

    targets, errors = open_targets(pid, children)
    dumps = []
    for target in targets:
        try:
            dumps.append(dump_process(target))
        except RecordingError as error:
            errors.append(error)
        finally:
            target.close()
    if not dumps:
        raise errors[0]
    for left_out in errors:
        if not isinstance(left_out, HasEnded):
            warnings.warn(str(left_out), TraceWarning, stacklevel=3)
    return dumps
