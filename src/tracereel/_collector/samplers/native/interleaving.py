"""Choosing the native frames that are worth showing, and putting them among the Python ones."""

import enum
import os
import re
from typing import NamedTuple

from tracereel._collector.samplers.native.address_space import AddressSpace, Location, Region
from tracereel._collector.samplers.native.unwinding import Unwound
from tracereel._collector.samplers.stacks.code import Frame
from tracereel._collector.samplers.stacks.timeline import Stack
from tracereel._collector.site import Site

# The interpreter's evaluation loop, and the functions that only get from one call to the next.
_PLUMBING = re.compile(
    r"""
    _?PyEval_?(EvalFrame|EvalCode|Vector|Frame)\w* | _TAIL_CALL_\w+ | _Py_Specialize_\w+
    | _PyFrame_\w+ | _PyThreadState_(PushFrame|PopFrame|BumpFramePointer)\w*
    | initialize_locals | clear_(thread|gen)_frame | run_eval_code_obj | run_mod
    | _?Py\w+_Vectorcall\w* | _?PyVectorcall_\w+ | _Py_CheckFunctionResult
    | _?PyObject_(Call|FastCall|MakeTpCall)(?!Finalizer)\w* | _PyObject_GetMethod\w*
    | _Py_(Builtin|CallBuiltin|VectorCall)\w+ | _?PyCall\w+_StackRef\w*
    | (cfunction|method)_(vectorcall|call|enter_call)\w* | vectorcall_\w+ | slot_\w+
    | wrap_(?!strftime)\w+ | wrapper(descr)?_(raw_)?call | type_call | object_vacall | callmethod
    | do_call_core | call_(function|method|unbound|attribute)\w*
    | gen_(send|iternext)\w* | PyGen_am_send | PyIter_Send
    | call_(trace|instrument|one_instrument|profile)\w* | trace_(call_function|function_\w+)
    | _Py_call_instrumentation\w* | _Py_Instrument\w* | sys_(profile|trace)_\w+
    | _Py_HandlePending | eval_frame_handle_pending | _PyEval_(Acquire|Release)Lock
    | (take|drop)_gil | PyEval_(Restore|Save|Acquire|Release)Thread
    | _PyThreadState_(At|De)tach | PyCOND_\w+
    """,
    re.VERBOSE,
)
_PROBE = re.compile(r".*/tracereel/_probe/_native\.[^/]*so")
_SYSTEM = re.compile(r"\[vdso\]|.*/(libc|libpthread|ld-linux-x86-64|ld-musl-x86_64)[-.][^/]*")
_MOST_REMEMBERED = 50_000


def native_frame(name: str, path: str | None = None) -> Frame:
    return Frame(Site(name, name, path, None, None, "native"), 0)


class _Kind(enum.Enum):
    LIBRARY = enum.auto()
    SYSTEM = enum.auto()
    INTERPRETER = enum.auto()
    #: In a stripped interpreter, where it cannot be told from plumbing.
    UNNAMED = enum.auto()
    PLUMBING = enum.auto()
    PROBE = enum.auto()


class _Label(NamedTuple):
    kind: _Kind
    frame: Frame
    has_name: bool


class PythonFrames(NamedTuple):
    #: Innermost first. None stands for one that the recording hides.
    frames: list[Frame | None]
    #: As `Copier.evaluations` gives them.
    evaluations: list[tuple[int, int]]
    #: What stands for the outer frames, if there were too many to read.
    root: Stack = ()


class Interleaver:
    """For one process."""

    def __init__(self, space: AddressSpace, address_in_interpreter: int) -> None:
        self._space, self._address_in_interpreter = space, address_in_interpreter
        self._labels: dict[tuple[Region, str | None], _Label] = {}
        self._between_loops: dict[tuple[Location, ...], list[Frame]] = {}

    def merge(self, native: Unwound, sp: int, python: PythonFrames, waits_for_gil: bool) -> Stack:
        """What called the outermost Python frame is left out, since it is the same every time."""
        if len(self._labels) + len(self._between_loops) > _MOST_REMEMBERED:
            self._labels.clear()
            self._between_loops.clear()
        merged: list[Frame | None] = []
        first = taken = 0
        for address, inner_frames in python.evaluations or [(0, 0)]:
            loop = _frame_holding(address, native.bases, first, sp)
            merged += python.frames[taken:inner_frames]
            taken = inner_frames
            if loop is None and native.is_whole and first:
                break
            locations = tuple(native.locations[first:loop])
            if not first:
                merged += self._shown(locations, True, waits_for_gil)
            elif (shown := self._between_loops.get(locations)) is not None:
                merged += shown
            else:
                merged += self._between_loops.setdefault(locations, self._shown(locations))
            if loop is None:
                break
            first = loop + 1
        merged += python.frames[taken:]
        return (*python.root, *filter(None, reversed(merged)))

    def has_library_code(self, native: Unwound) -> bool:
        """Whether it has a library's frames, and none of the interpreter's."""
        kinds = {self._label(location).kind for location in native.locations}
        return kinds - {_Kind.SYSTEM} == {_Kind.LIBRARY}

    def is_probes_thread(self, native: Unwound) -> bool:
        """That of `--listen`, whose first function is the probe's."""
        kinds = (self._label(location).kind for location in reversed(native.locations))
        return next((kind for kind in kinds if kind is not _Kind.SYSTEM), None) is _Kind.PROBE

    def _shown(
        self, locations: tuple[Location, ...], is_innermost: bool = False, waits: bool = False
    ) -> list[Frame]:
        """Of the frames between two evaluation loops, or inside the innermost."""
        labels = [self._label(location) for location in locations if not location.is_stub]
        first = _first_of_the_program(labels, waits) if is_innermost else 0
        shown: list[Frame] = []
        for index, (kind, frame, has_name) in enumerate(labels[first:], first):
            if kind is _Kind.PLUMBING or kind is _Kind.PROBE:
                continue
            if kind is _Kind.UNNAMED and (index or not is_innermost):
                continue
            if has_name or not shown or shown[-1] is not frame:
                shown.append(frame)
        return shown

    def _label(self, location: Location) -> _Label:
        if known := self._labels.get((location.region, location.name)):
            return known
        path, name = location.region.mapping.path, location.name
        kind = _Kind.SYSTEM if _SYSTEM.fullmatch(path) else _Kind.LIBRARY
        if _PROBE.fullmatch(path):
            kind = _Kind.PROBE
        elif path == self._space.path_at(self._address_in_interpreter):
            kind = _Kind.INTERPRETER if name else _Kind.UNNAMED
            if name and _PLUMBING.fullmatch(name):
                kind = _Kind.PLUMBING
        path = os.fsencode(path).decode(errors="backslashreplace")
        frame = native_frame(name or os.path.basename(path) or "(generated code)", path or None)
        label = self._labels[location.region, name] = _Label(kind, frame, bool(name))
        return label


def _frame_holding(address: int, bases: list[int], first: int, sp: int) -> int | None:
    """An evaluation loop is known by its variable, since a stripped interpreter has few names."""
    for index in range(first, len(bases)):
        if (bases[index - 1] if index else sp) <= address < bases[index]:
            return index
    return None


def _first_of_the_program(labels: list[_Label], waits_for_gil: bool) -> int:
    """The frames before it work for our probe, or only wait for the GIL."""
    first = 0
    for index, label in enumerate(labels):
        if label.kind is _Kind.LIBRARY:
            break
        if label.kind is _Kind.PROBE or (waits_for_gil and label.kind is _Kind.SYSTEM):
            first = index + 1
    return first
