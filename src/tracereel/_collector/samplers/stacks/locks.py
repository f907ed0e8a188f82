"""Which lock a thread waits for, and who holds it. No lock is patched, so this reads the frames.

A waiting frame has the lock among its values. A `with` block keeps the lock's `__exit__` on its
frame's value stack, and an RLock and a pthread mutex know their owners.
"""

import struct
from collections.abc import Container, Iterable

from tracereel._collector.samplers.stacks._reading import Interpreter
from tracereel._collector.samplers.stacks.thread import Mutex, SampledThread
from tracereel._collector.samplers.stacks.timeline import Holder

_WORD = 8
_MOST_SLOTS = 256
_LONGEST_CLASS_NAME = 32
#: These use a plain Lock to be notified, so nobody holds it.
_WAIT_TO_BE_NOTIFIED = (
    "Condition.wait",
    "Thread._wait_for_tstate_lock",
    "_shutdown",
    "acquire_with_timeout",  # gevent's idle threads
    "WorkerThread._work",  # Trio's
)
_THREAD_POOL_FILE = "concurrent/futures/thread.py"
#: In multiprocessing, these wait for room, or for their turn to wait for an item.
_WAIT_FOR_A_QUEUE = ("Queue.put", "JoinableQueue.put", "Queue.get", "SimpleQueue.get")
#: A SemLock of multiprocessing's begins with a handle, an ident, a count and its greatest value.
_SEMLOCK = struct.Struct("PLii")
#: A mutex of glibc's begins with its state, a count and its owner's tid.
_PTHREAD_MUTEX = struct.Struct("iIi")
_CONTENDED = 2


class Locks:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        layout = interpreter.layout
        self._slots_offset, self._body = layout["frame_slots"], layout["object_body"]
        self._class_offset = layout["object_class"]

    def awaited_by(self, thread: SampledThread, tids: Container[int | None]) -> Mutex | None:
        """None if its futex is no mutex, as far as can be told."""
        futex = thread.raw.argument
        if not thread.instructions:
            return None
        depth, code = len(thread.instructions) - 1, thread.instructions[-1].code
        name = code.site.name or ""
        if name == "_worker" and (code.site.file or "").endswith(_THREAD_POOL_FILE):
            return None  # It waits for its next job, which a busy pool does at most samples.
        slots = self._slots(thread, depth, code.variable_count, code.stack_size)
        lock = self._lock_among(slots, futex)
        wrappers = self._slots(thread, depth, 0, 1) if name.endswith(".__enter__") else []
        if lock:
            return self._as_mutex(lock, thread, wrappers)
        if wrappers or self._pthread_owner(futex) in tids:
            return Mutex(futex, False, False, frozenset(wrappers))
        return None

    def holder_of(self, mutex: Mutex, threads: Iterable[SampledThread]) -> Holder | None:
        ident = self._owner_ident(mutex.address) if mutex.is_reentrant else None
        tid = None if mutex.is_python else self._pthread_owner(mutex.address)
        for thread in threads:
            if not thread.sighting:  # Its stack was torn.
                continue
            if thread.entered is None:
                thread.entered = self._entered_by(thread)
            for manager in mutex.managers:
                if manager in thread.entered:
                    return Holder(thread.raw.tid, thread.frame_near(thread.entered[manager]))
            # A waiter that has just got it needs the GIL before it can enter its block.
            has_just_got_it = thread.mutex == mutex and thread.sighting.reason == "gil"
            if has_just_got_it or thread.raw.ident == ident or thread.raw.tid == tid:
                return thread.as_holder()
        return None

    def _as_mutex(self, lock: int, thread: SampledThread, wrappers: list[int]) -> Mutex | None:
        names = [at.code.site.name for at in thread.instructions[-2:]]
        class_name = self._class_name(lock)
        if names[-1] in _WAIT_TO_BE_NOTIFIED:
            return None
        if class_name.endswith(b"SemLock"):
            data = self._interpreter.read(lock + self._body, _SEMLOCK.size)
            is_binary = data and _SEMLOCK.unpack(data)[-1] == 1
            if not is_binary or any(name in _WAIT_FOR_A_QUEUE for name in names):
                return None
        return Mutex(lock, True, class_name.endswith(b"RLock"), frozenset([lock, *wrappers]))

    def _lock_among(self, slots: list[int], futex: int) -> int | None:
        """A lock points to its semaphore. Or it is a PyMutex, whose waiters note its address just
        before their own semaphores."""
        objects = [*slots, *self._bound_objects(slots)]
        [parked_on] = self._interpreter.words([max(0, futex - _WORD)])
        first_fields = self._interpreter.words(objects, self._body)
        for address, first_field in zip(objects, first_fields, strict=True):
            is_awaited = first_field == futex or address + self._body == parked_on
            if address and is_awaited and b"lock" in self._class_name(address).lower():
                return address
        return None

    def _class_name(self, address: int) -> bytes:
        """Other objects begin with a semaphore too, such as a SimpleQueue."""
        classes = self._interpreter.words([address], self._class_offset)
        [name] = self._interpreter.words(classes, self._body + _WORD)
        return (self._interpreter.read(name, _LONGEST_CLASS_NAME) or b"").partition(b"\0")[0]

    def _owner_ident(self, lock: int) -> int:
        """Only an RLock's. A SemLock has its last owner in this process, even after a release."""
        return self._interpreter.words([lock], self._body + _WORD)[0]

    def _pthread_owner(self, futex: int) -> int | None:
        data = self._interpreter.read(futex, _PTHREAD_MUTEX.size)
        state, _, owner = _PTHREAD_MUTEX.unpack(data) if data else (0, 0, 0)
        return owner if state == _CONTENDED else None

    def _entered_by(self, thread: SampledThread) -> dict[int, int]:
        """The objects whose `with` blocks the thread is in, each with its frame's depth."""
        entered: dict[int, int] = {}
        for depth, at in enumerate(thread.instructions):
            if at.guarded_slots:
                slots = self._slots(thread, depth, at.code.variable_count, at.guarded_slots)
                # From Python 3.14 the object has a slot of its own, beside its method.
                entered |= dict.fromkeys([*slots, *self._bound_objects(slots)], depth)
        entered.pop(0, None)
        return entered

    def _slots(self, thread: SampledThread, depth: int, first: int, count: int) -> list[int]:
        start = thread.raw.frame(depth)[0] + self._slots_offset + _WORD * first
        addresses = range(start, start + _WORD * min(count, _MOST_SLOTS), _WORD)
        return [word & ~3 for word in self._interpreter.words(addresses)]  # Low bits are flags.

    def _bound_objects(self, methods: list[int]) -> list[int]:
        """Built-in methods and Python's both have their `self` as their second field."""
        return self._interpreter.words(methods, self._body + _WORD)
