"""A Python process that was named by its pid, and its descendants."""

import operator
import os
from collections import defaultdict
from collections.abc import Iterator

from tracereel._collector import procfs
from tracereel._collector._pool import Pool, pool_without_probe
from tracereel._collector.helper_processes import is_resource_tracker
from tracereel._collector.mappings import parse_mappings
from tracereel._collector.outside import refusals
from tracereel._collector.outside.libraries import Library, loaded_libraries
from tracereel._collector.outside.memory import Memory, Unreadable
from tracereel._collector.outside.thread_names import read_thread_names
from tracereel._collector.outside.versions import KNOWN, Runtime, read_version
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.samplers.stacks._reading import Interpreter
from tracereel._errors import RecordingError, UsageError


class Target:
    def __init__(self, status: procfs.Status) -> None:
        """Raises RecordingError unless it is a Python that can be read."""
        self.status, self.proc_id = status, status.proc_id
        self.pid = procfs.pid_of(self.proc_id) or self.proc_id
        self.inner_pid = next(reversed(procfs.namespace_ids(self.proc_id)), self.pid)
        if status.is_kernel_thread:
            raise refusals.not_python(self.pid, self.proc_id)
        try:
            self.memory = Memory(self.proc_id)
        except OSError as error:
            raise self.explain(error) from None
        try:
            self._find_python()
        except BaseException:
            self.close()
            raise

    def libraries(self) -> Iterator[Library]:
        return loaded_libraries(self.memory, self.mappings, self._executable)

    def command(self) -> list[str]:
        return procfs.words(self.proc_id, "cmdline") or [procfs.name(self.proc_id)]

    def arguments(self) -> list[str]:
        """Its command as one would give it to `tracereel record`: without Python and its flags."""
        command = self.command()
        if not os.path.basename(command[0]).startswith("python"):
            return command
        words = command[1:]
        while words and words[0].startswith("-") and words[0] not in ("-m", "-c"):
            del words[: 2 if words[0] in ("-X", "-W") else 1]
        return words or command

    def program_name(self) -> str:
        first, *rest = self.arguments()
        if first == "-m" and rest:
            return rest[0]
        return "python" if first == "-c" else os.path.basename(first)

    def count_python_children(self) -> int:
        """For a hint, so it counts only those with the same executable, and does not search."""
        threads = procfs.threads(self.proc_id)
        lists = (procfs.read(self.proc_id, f"task/{thread}/children") or b"" for thread in threads)
        children = {int(word) for words in lists for word in words.split()} - {os.getpid()}
        return sum(
            procfs.link(child, "exe") == self._executable
            and not is_resource_tracker(procfs.status(child))
            for child in children
        )

    def new_pool(self, start_ticks: int = 0) -> tuple[Pool, ProcessIds]:
        """What a sampler needs, in the place of the probe's."""
        namespace = procfs.namespace(self.proc_id, "pid")
        pool = pool_without_probe(self.inner_pid, namespace, start_ticks, self.runtime.layout)
        return pool, ProcessIds("", pool, self.proc_id)

    def thread_names(self) -> dict[int, str]:
        """By their ids inside the process. A name is empty if `threading` has none."""
        interpreter = Interpreter(self.pid, self.new_pool()[0])
        states = [address for address, _ in interpreter.threads_if_changed(True) or ()]
        tids, idents = (
            interpreter.words(states, self.runtime.offsets[field])
            for field in ("thread_tid", "thread_ident")
        )
        names = read_thread_names(self.memory, self.runtime, interpreter)
        return {tid: names.get(ident, "") for tid, ident in zip(tids, idents, strict=True) if tid}

    def runs_the_same_program(self) -> bool:
        """False once it has ended or called `exec`."""
        try:
            self.memory.word(self.runtime.layout["gil"])
        except Unreadable:
            return False
        # A child of `vfork` leaves its memory to its parent.
        now = procfs.status_if_alive(self.proc_id)
        return now is not None and now.stack == self.status.stack

    def explain(self, error: OSError) -> RecordingError:
        if not procfs.status_if_alive(self.proc_id):
            return refusals.has_ended(self.pid)
        if self.status.state == "Z":
            cause = "its main thread has ended, and without it /proc does not show its memory"
            return RecordingError(f"process {self.pid}: {cause}")
        if isinstance(error, PermissionError):
            return refusals.denied(self.pid, self.proc_id, error)
        return RecordingError(f"process {self.pid}: its memory cannot be read: {error.strerror}")

    def close(self) -> None:
        self.memory.close()

    def _find_python(self) -> None:
        self.mappings = parse_mappings(procfs.read(self.proc_id, "maps") or b"")
        self._executable = procfs.link(self.proc_id, "exe") or ""
        try:
            runtime, number, code_class = self._python_symbols()
            if not number:
                raise refusals.unknown_version(self.pid, "3.10 or older")
            version, self.full_version = read_version(self.memory, number, runtime)
            if version not in KNOWN:
                raise refusals.unknown_version(self.pid, self.full_version)
            self.runtime = Runtime(self.memory, version, runtime, code_class)
            self.memory.word(self.runtime.modules)
        except Unreadable:
            if not procfs.status_if_alive(self.proc_id):
                raise refusals.has_ended(self.pid) from None
            cause = "its interpreter is just starting or ending; try again"
            raise refusals.NotReady(f"process {self.pid}: {cause}") from None

    def _python_symbols(self) -> list[int]:
        found: list[Library] = []
        for library in self.libraries():
            found.append(library)
            if library.address_of("PyEval_EvalCode"):
                names = "_PyRuntime", "Py_Version", "PyCode_Type"
                return [first_address(name, found) for name in names]
        if not found:  # It is in the middle of `exec`, or of its end.
            self.memory.word(self.status.stack)
        raise refusals.not_python(self.pid, self.proc_id)


def first_address(name: str, libraries: list[Library]) -> int:
    return next(filter(None, (library.address_of(name) for library in libraries)), 0)


def find_process(pid: int) -> procfs.Status:
    """For the id of a thread, this gives its process."""
    try:
        number = operator.index(pid)
    except TypeError:
        number = 0
    if number <= 0 or isinstance(pid, bool):
        raise UsageError(f"a pid is a whole number above 0, not {pid!r}")
    proc_id = procfs.proc_id_of(number)
    group = procfs.field(procfs.read(proc_id, "status"), b"Tgid") if proc_id else []
    status = procfs.status(group[0]) if group else None
    if not status:
        raise refusals.no_such_process(number)
    if not status.is_alive:
        raise refusals.has_ended(number)
    return status


def descendants_of(ancestors: set[int]) -> list[procfs.Status]:
    """Parents come before their children. This process and its own children are left out."""
    children = defaultdict(list)
    own_id = procfs.proc_id_of(os.getpid())
    for status in filter(None, map(procfs.status_if_alive, sorted(procfs.numbers_in() or ()))):
        if status.proc_id != own_id and status.proc_id not in ancestors:
            children[status.parent].append(status)
    found = [child for ancestor in sorted(ancestors) for child in children.pop(ancestor, [])]
    for status in found:
        found += children.pop(status.proc_id, [])
    return found


def open_targets(pid: int, children: bool) -> tuple[list[Target], list[RecordingError]]:
    """That process, and perhaps the Pythons below it; and why any of those cannot be read."""
    first = find_process(pid)
    if not children:
        try:
            return [Target(first)], []
        except refusals.NotPython:
            below, _ = _open_pythons(descendants_of({first.proc_id}))
            for target in below:
                target.close()
            raise refusals.not_python(pid, first.proc_id, [t.pid for t in below]) from None
    targets, errors = _open_pythons([first, *descendants_of({first.proc_id})])
    if not targets:
        raise errors[0] if errors else refusals.not_python(pid, first.proc_id)
    return targets, errors


def _open_pythons(processes: list[procfs.Status]) -> tuple[list[Target], list[RecordingError]]:
    targets, errors = [], []
    for status in processes:
        try:
            targets.append(Target(status))
        except (refusals.NotPython, refusals.NotReady, refusals.HasEnded):
            continue
        except RecordingError as error:
            errors.append(error)
    return targets, errors
