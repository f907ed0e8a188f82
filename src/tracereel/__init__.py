"""A tracing profiler and trace toolkit. The names in `__all__` are its public interface.

PYTEST_DONT_REWRITE: without this word, a recorded pytest warns that its plugin was imported early.
"""

import sys

from tracereel._errors import (
    DamageError,
    FileError,
    FormatError,
    RecordingError,
    TraceError,
    TraceWarning,
    UsageError,
)

if sys.platform == "linux":
    from tracereel._probe._native import (
        begin,
        counter,
        disable_zones,
        enable_zones,
        end,
        frame,
        message,
        pause,
        resume,
        set_thread_name,
        zone,
    )
    from tracereel._probe.recording import Recording, listen, record, start, stop
    from tracereel._probe.snapshots import snapshot

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "DamageError",
    "FileError",
    "FormatError",
    "Recording",
    "RecordingError",
    "Trace",
    "TraceError",
    "TraceWarning",
    "Traces",
    "UsageError",
    "Writer",
    "attach",
    "begin",
    "capture",
    "counter",
    "diff",
    "disable_zones",
    "dump",
    "enable_zones",
    "end",
    "frame",
    "get_include",
    "listen",
    "merge",
    "message",
    "open",
    "open_many",
    "pause",
    "record",
    "resume",
    "set_thread_name",
    "snapshot",
    "start",
    "stop",
    "zone",
]


def get_include() -> str:
    """The folder that has `tracereel.h`, for a C or C++ compiler's -I."""
    return f"{__path__[0]}/include"


def load_ipython_extension(shell: object) -> None:
    """`%load_ext tracereel` calls this, and gains the cell magic `%%tracereel`."""
    from tracereel._integrations.magic import register

    register(shell)


# A traced program imports this module, and should not pay for pyarrow or even for `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tracereel._analysis.diff.comparison import Comparison
    from tracereel._api.attach import attach
    from tracereel._api.capture import capture
    from tracereel._api.diff import diff
    from tracereel._api.dump import dump
    from tracereel._api.merge import merge
    from tracereel._api.trace import Trace, open
    from tracereel._api.traces import Traces, open_many
    from tracereel._api.writer import Writer
else:
    _LAZY = {
        "Comparison": "_analysis.diff.comparison",
        "Trace": "_api.trace",
        "Traces": "_api.traces",
        "Writer": "_api.writer",
        "attach": "_api.attach",
        "capture": "_api.capture",
        "diff": "_api.diff",
        "dump": "_api.dump",
        "merge": "_api.merge",
        "open": "_api.trace",
        "open_many": "_api.traces",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            cause = ": recording needs Linux" if name in __all__ else ""
            raise AttributeError(f"module 'tracereel' has no attribute {name!r}{cause}")
        return getattr(__import__(f"tracereel.{_LAZY[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
