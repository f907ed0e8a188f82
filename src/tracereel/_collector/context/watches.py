"""The roles that a library's function can play, from which `libraries.py` makes its table.

A watch names a function as `module:qualified.name`, and gives a *path* to each value that its role
needs. A path starts at one of the function's variables, at `return` or at `globals`, and goes on
through `.attribute` and `[key]`. Only what is stored can be read, and no property. A text in single
quotes stands for itself, and so does `None`. Of several paths with `|` between them, the first
counts that leads to something other than None or an empty text.

The probe knows each role by its class's name, in `_probe/native/watches.c`.
"""

import re
import sys
from enum import IntEnum, IntFlag

_FIRST_STEP = re.compile(r"\w+")
_LATER_STEP = re.compile(r"\.(?P<attribute>\w+)|\[(?P<key>[^]]+)\]")


class Moment(IntFlag):
    """When a watch acts. These are the bits for `Moment` in `_probe/native/probe.h`."""

    START = 1
    RESUME = 2
    RETURN = 8
    RAISE = 16
    END = RETURN | RAISE


class _StepKind(IntEnum):
    """As in `_probe/native/fields.c`."""

    CONSTANT = 0
    LOCAL = 1
    RESULT = 2
    ATTRIBUTE = 3
    ITEM = 4
    GLOBALS = 5


_Step = tuple[int, str | None]
_SPECIAL_STARTS = {"return": _StepKind.RESULT, "globals": _StepKind.GLOBALS}


class Watch:
    #: The values that the role needs, and those that it can do without.
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    moments = Moment.START

    def __init__(
        self, function: str, *, at: Moment | None = None, caller: str | None = None, **paths: str
    ) -> None:
        """`caller` has qualified names, with `|` between them. Only their calls then count."""
        if not set(self.required) <= paths.keys() <= {*self.required, *self.optional}:
            raise TypeError(f"{function} needs {self.required}, and may have {self.optional}")
        self.module, self.function = function.split(":")
        self.moments = at or self.moments
        self.callers = tuple(name.strip() for name in caller.split("|")) if caller else ()
        self.paths = paths

    def for_probe(self) -> tuple[object, ...]:
        fields = {
            name: tuple(_parse_path(path.strip()) for path in paths.split("|"))
            for name, paths in self.paths.items()
        }
        role = type(self).__name__
        return role, self.module, self.function, self.callers, int(self.moments), fields


class Request(Watch):
    """Serves one request, unless it is called within another that has no response yet.

    `protocol` must be "http". `mount` is WSGI's SCRIPT_NAME, which comes before the path and the
    route. `status` is read at the end, and so is `stream`. If that is True or an iterator, the
    returned body has yet to be fetched, and the request lasts until a `StreamEnd` or until the body
    is dropped. If `passthrough` is True only a generator counts, since others are files.
    """

    required = ("method", "path")
    optional = ("protocol", "mount", "status", "stream", "passthrough")
    moments = Moment.START | Moment.END


class RequestDetail(Watch):
    """Knows the request's route or status. `mount` comes before this route and any later one.

    A route without a `mount` stands, unless the request then enters another application.
    """

    optional = ("route", "mount", "status")


class RequestEnd(Watch):
    """Runs once the response has been sent, and so ends the request."""

    optional = ("status",)


class StreamStep(Watch):
    """Fetches a piece of the streamed WSGI body `key`, and raises if there is no more."""

    required = ("key",)
    moments = Moment.START | Moment.END


class StreamEnd(Watch):
    """Closes the streamed WSGI body `key`."""

    required = ("key",)
    moments = Moment.END


class TestClient(Watch):
    """Calls an application with a request of its own, even from within another request."""


class SendsJob(Watch):
    """Gives the object `key` to another thread, as a job."""

    required = ("key",)


class RunsJob(Watch):
    """Runs the job `key`."""

    required = ("key",)


class TakesJob(Watch):
    """Returns the job `key` to its caller, which then runs it."""

    required = ("key",)
    moments = Moment.START | Moment.RETURN


class FinishesJob(Watch):
    """Is called when its caller has run the job that it took."""


class DrivesGreenlet(Watch):
    """Is a coroutine that runs blocking code in a greenlet, and awaits on that code's behalf."""

    moments = Moment.START | Moment.RESUME


class StartsTask(Watch):
    """Makes a task of the coroutine `key`."""

    required = ("key",)


class Query(Watch):
    """Executes one statement. `statement` must be as it was before any parameter was put in."""

    required = ("statement",)
    moments = Moment.START | Moment.RESUME | Moment.END


class QueryText(Watch):
    """Returns the text of the running query, whose statement was an object."""

    required = ("statement",)
    moments = Moment.RETURN


class QueryEnd(Watch):
    """Returns the first rows of the running query, which would else include its consumer's loop."""

    moments = Moment.RETURN


class HttpCall(Watch):
    """Makes one HTTP call. `status` is read at the end.

    `host` may have a port, `path` may be a whole URL, and `scheme` may be its default port.
    """

    required = ("method", "scheme", "host", "path")
    optional = ("port", "status")
    moments = Moment.START | Moment.RESUME | Moment.END


class OpensHttpCall(Watch):
    """Begins an HTTP call on the connection `key`, which one of the next two roles ends."""

    required = ("key", *HttpCall.required)
    optional = ("port",)
    moments = Moment.RETURN


class AwaitsHttpResponse(Watch):
    """Ends the call on the connection `key`, when it ends itself."""

    required = ("key", "status")
    moments = Moment.START | Moment.END


class ClosesHttpCall(Watch):
    """Ends the call on the connection `key` without a response."""

    required = ("key",)


class Import(Watch):
    """Finds and loads a module."""

    required = ("module",)
    moments = Moment.START | Moment.END


class _Landmark(Watch):
    """Is looked at only in the search for the line behind a statement or an HTTP call.

    That search goes outwards through the stack, and ends at the first frame that is own code or
    a landmark. So the function's calls cost nothing more, and it may have another watch too.
    """

    moments = Moment(0)

    def __init__(self, function: str, **paths: str) -> None:
        super().__init__(function, at=None, caller=None, **paths)


class Place(_Landmark):
    """Works on behalf of `file` and `line`. It is passed over unless that file is the user's."""

    required = ("file",)
    optional = ("line",)


class ClassPlace(_Landmark):
    """Does what the class of `key` declares. It is passed over unless that class is the user's."""

    required = ("key",)


class TakesRequestOn(_Landmark):
    """Is what a middleware hands a request on to, so no line further out is to blame.

    Every `Request` does this too.
    """


class CompiledTemplate(_Landmark):
    """Is any function outside a module in which `key` is found. Its lines are not its file's.

    `line` leads to a text such as "1=12&4=15": lines of the file, and where their code begins.
    """

    required = ("key", "line")

    def __init__(self, **paths: str) -> None:
        super().__init__(":", **paths)


def _parse_path(path: str) -> tuple[_Step, ...]:
    if path == "None":
        return (_step(_StepKind.CONSTANT, None),)
    if path.startswith("'") and path.endswith("'"):
        return (_step(_StepKind.CONSTANT, path[1:-1]),)
    first = _FIRST_STEP.match(path)
    if not first or _LATER_STEP.sub("", path[first.end() :]):
        raise ValueError(f"{path!r} is no path")
    steps = [_step(_SPECIAL_STARTS.get(first[0], _StepKind.LOCAL), first[0])]
    for step in _LATER_STEP.finditer(path, first.end()):
        kind = _StepKind.ATTRIBUTE if step["attribute"] else _StepKind.ITEM
        steps.append(_step(kind, step["attribute"] or step["key"]))
    return tuple(steps)


def _step(kind: _StepKind, operand: str | None) -> _Step:
    # The probe finds a variable by its name's identity. `marshal` keeps a text interned.
    return int(kind), operand and sys.intern(operand)
