"""Running tasks in local worker processes.

A worker is a new interpreter, so unlike multiprocessing's it is no fork of our threads and does
not run the user's script again. It takes pickled tasks from a socket on its standard input, and
answers there. Either side sees the other's death as the end of that socket.
"""

import io
import os
import pickle
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from tracereel._analysis.many.tasks import Outcome, Task, attempt_as_worker
from tracereel._errors import TraceError
from tracereel._util.scratch import scratch_folder, undone_on_signal

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def can_send(task: Task) -> bool:
    """Whether a worker could load it. A query's parameters may be of the user's own classes."""
    try:
        _ScriptlessPickler(io.BytesIO()).dump(task)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


class _ScriptlessPickler(pickle.Pickler):
    def reducer_override(self, value: object, /) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError("a worker does not have the user's script")
        return NotImplemented


def on_processes(tasks: Sequence[Task], count: int) -> Generator[Outcome]:
    idle = queue.SimpleQueue[_Worker]()

    def delegate(task: Task) -> Outcome:
        worker = idle.get()
        try:
            return worker.attempt(task)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        # A killed worker cannot remove its own files.
        folder = stack.enter_context(scratch_folder())
        threads = ThreadPoolExecutor(count, "tracereel-worker", _block_signals)
        stack.callback(threads.shutdown, cancel_futures=True)
        for _ in range(count):
            worker = threads.submit(_Worker, folder).result()
            stack.callback(worker.close)
            stack.enter_context(undone_on_signal(worker.process.kill))
            idle.put(worker)
        yield from threads.map(delegate, tasks)


def _block_signals() -> None:
    """A worker inherits this from the thread that starts it, and so leaves signals to us."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])


class _Worker:
    def __init__(self, temporary_folder: str | None) -> None:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "TMPDIR": temporary_folder or ""}
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), env=environment)
        ours.setblocking(True)  # The program may have set a default timeout.
        self._socket = ours

    def attempt(self, task: Task) -> Outcome:
        try:
            self._socket.sendall(pickle.dumps(task))
            with self._socket.makefile("rb") as answers:
                answer: Outcome | Exception = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            text = f"{task.path}: a worker was killed before this trace was done"
            raise TraceError(f"{text}; if memory ran out, give fewer jobs") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._socket.close()


def serve() -> None:
    """A worker's whole life."""
    os.set_blocking(0, True)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with (
        suppress(EOFError, ConnectionError),
        open(0, "rb", closefd=False) as tasks,
        open(0, "wb", closefd=False) as answers,
    ):
        while True:
            pickle.dump(_answer(pickle.load(tasks)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


def _answer(task: Task) -> Outcome | Exception:
    try:
        return attempt_as_worker(task)
    except Exception as error:  # The parent raises it again.
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return error


def _end_with_parent() -> None:
    socket_end = select.poll()
    socket_end.register(0, select.POLLHUP)
    socket_end.poll()
    os._exit(1)
