"""The one declaration of each option of a recording.

From it follow the flag of `tracereel record` with its help, and the keyword of `tracereel.record`
with its type and default. The collector reads the option from its `Options`, and the probe finds it
under the same name in the session's file `options`.

A traced program loads this module, so it cannot use `_util/option.py`, which needs `typing`.
"""

import os

from tracereel._util.text import pattern_texts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from dataclasses import KW_ONLY
    from typing import Any, ParamSpec, TypeVar, dataclass_transform

    Path = str | os.PathLike[str]
    Patterns = Path | Iterable[Path]
    _Keywords = ParamSpec("_Keywords")
    _Result = TypeVar("_Result")
else:

    def dataclass_transform():
        return lambda cls: cls  # It only speaks to type checkers, and `typing` is slow to import.


#: The sections of `tracereel record --help`.
OUTPUT, LESS, MORE = "Output", "Recording less", "Recording more"


class Declaration:
    def __init__(
        self,
        default: object,
        section: str,
        text: str,
        value: str | None = None,
        is_rare: bool = False,
        refusal: str = "{flag} is {choices}, not {value!r}",
    ) -> None:
        """`value` is what --help shows after the flag: N for a whole number, a|b for a choice,
        PATTERN or NAME for what may be repeated, or any other word. A switch has none.

        A rare option comes last in its section. `refusal` is the error for a wrong choice.
        """
        self.default, self.section, self.text = default, section, text
        self.value, self.is_rare, self.refusal = value, is_rare, refusal
        self.choices = value.split("|") if value and value.islower() else []
        self.is_repeatable = value in ("PATTERN", "NAME")

    def __set_name__(self, owner: type, name: str) -> None:
        prefix = "--no-" if self.default is True else "--"
        self.name, self.flag = name, prefix + name.replace("_", "-")
        OPTIONS[name] = self


OPTIONS: dict[str, Declaration] = {}
# To a type checker, each declaration is a field's default value.
_option: "Callable[..., Any]" = Declaration


@dataclass_transform()
class _Fields:
    def __init__(self, path: "Path | None" = None, **given: "Any") -> None:
        if unknown := [name for name in given if name not in OPTIONS]:
            raise TypeError(f"record() got an unexpected keyword argument {unknown[0]!r}")
        self.path = path
        for name, option in OPTIONS.items():
            value = given.get(name, option.default)
            if option.is_repeatable:
                value = pattern_texts(value)
            elif isinstance(value, str):
                value = str.__str__(value)  # `marshal` takes no subclass, such as a StrEnum.
            setattr(self, name, value)

    def keywords(self) -> "dict[str, Any]":
        """All but `path`."""
        return {name: getattr(self, name) for name in OPTIONS}


class RecordOptions(_Fields):
    path: "Path | None" = None
    _: "KW_ONLY"
    budget: float | str | None = _option(
        None, LESS, "Slow the program by at most this, by muting short functions.", "PERCENT"
    )
    keep_slow: str | int | None = _option(
        None, LESS, "Detail only around requests that take this long; totals for the rest.", "TIME"
    )
    keep_of: "str | Iterable[str]" = _option(
        (), LESS, "The same for only this function, zone or route. Repeatable.", "NAME"
    )
    manual: bool = _option(False, LESS, "Only the marks made by hand, and no calls.")
    compression: str = _option(
        "zstd",
        OUTPUT,
        "fast, slow, extreme, zstd (the default) or zstd:LEVEL.",
        "MODE",
        is_rare=True,
    )
    streams: int | None = _option(
        None, OUTPUT, "Compressors that work in parallel, from 1 to 255.", "N", is_rare=True
    )
    hook: str = _option(
        "auto",
        MORE,
        "Use no frame evaluator, but the slower profile hook (3.11) or sys.monitoring (later).",
        "auto|profile|monitoring",
        is_rare=True,
        refusal="there is no hook {value!r}; choose {choices}",
    )
    children: bool = _option(True, LESS, "Not the processes that the program starts.", is_rare=True)
    context: bool = _option(
        True, LESS, "No requests, statements, HTTP calls, imports or collections."
    )
    samples: bool = _option(True, LESS, "No samples of lines and waits.")
    sample_interval: str | int | None = _option(
        None, MORE, "Sample stacks this often. The default is 10ms.", "TIME"
    )
    native: bool = _option(False, MORE, "C, C++ and Rust functions and threads in samples.")
    tasks: bool = _option(False, MORE, "Each asyncio task's life and name.")
    include: "Patterns" = _option((), LESS, "Only this module or path. Repeatable.", "PATTERN")
    exclude: "Patterns" = _option((), LESS, "Not this module or path. Repeatable.", "PATTERN")
    max_depth: int | None = _option(None, LESS, "Only N levels of calls.", "N")
    min_duration: str | int | None = _option(
        None, LESS, "No zones shorter than this, such as 10us.", "TIME"
    )
    args: "Patterns" = _option(
        (), MORE, "Arguments and results of this function or module. Repeatable.", "PATTERN"
    )
    allocations: bool = _option(False, MORE, "Samples of allocated memory, and their frees.")
    c_calls: bool = _option(False, MORE, "Calls of built-in functions.")
    gc: bool = _option(False, MORE, "Garbage collections.")
    logging: bool = _option(False, MORE, "Log records, as messages.")
    switches: bool = _option(False, MORE, "Each thread's time off the CPU.")
    metrics: bool = _option(
        False, MORE, "Each process's CPU, memory, threads and I/O; and NVIDIA GPUs."
    )
    metrics_interval: str | int | None = _option(
        None, MORE, "Sample metrics this often. The default is 100ms.", "TIME"
    )
    last: str | None = _option(None, OUTPUT, "Keep only the last 30s, or 100MB.", "TIME|SIZE")
    on_full: str = _option(
        "wait", OUTPUT, "What the program does if the collector falls behind.", "wait|drop"
    )
    listen: str | int | None = _option(
        None, OUTPUT, "Stay idle, and record only while a client captures.", "[HOST:]PORT"
    )


def with_parameters_of(
    options: "Callable[_Keywords, RecordOptions]",
) -> "Callable[[Callable[..., _Result]], Callable[_Keywords, _Result]]":
    """Decorate `f(path=None, **options)`, so that type checkers and `help` show each keyword."""
    keywords = ", ".join(f"{name}={option.default!r}" for name, option in OPTIONS.items())

    def decorate(function: "Callable[..., _Result]") -> "Callable[_Keywords, _Result]":
        # Unlike `__signature__`, this needs no import of `inspect`.
        vars(function)["__text_signature__"] = f"(path=None, *, {keywords})"
        return function

    return decorate
