"""The process that `export` starts. It reads a Request, and prints a Reply whatever goes wrong."""

import os
import pickle
import sys

from tracereel._collector.remote.export import REPLY_MARK, Reply
from tracereel._errors import TraceError
from tracereel._util.bugs import report_bug


def main() -> None:
    try:
        # Imported here, so that a missing or broken numpy or pyarrow is a reply too.
        from tracereel._collector.remote.capture_writing import write

        reply = write(pickle.load(sys.stdin.buffer))
    except (TraceError, OSError, MemoryError, ModuleNotFoundError) as error:
        reply = Reply(f"{type(error).__name__}: {error}")
    except Exception as error:
        reply = Reply(report_bug(error))
    sys.stdout.flush()
    sys.stdout.buffer.write(REPLY_MARK + pickle.dumps(reply))
    sys.stdout.flush()
    os._exit(0)
