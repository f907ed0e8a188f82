"""Making `**options: Unpack[SomeOptions]` behave as if each keyword stood in the signature."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar, get_args, get_type_hints

from tracereel.formats._registry import READER_OPTIONS, WRITER_OPTIONS

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def spell_out_keywords(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`help` lists the keywords, each with the default None, and any other raises TypeError.

    Formats' options stay in `**options`, since it takes the format to tell which are unknown.
    """
    signature = inspect.signature(function)
    *parameters, rest = signature.parameters.values()
    keywords_of_set, of_formats = _keywords_of(get_args(rest.annotation)[0])
    parameters += keywords_of_set
    known = {parameter.name for parameter in parameters}
    if of_formats:
        parameters.append(rest)

    @functools.wraps(function)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if not of_formats and (unknown := [name for name in keywords if name not in known]):
            text = f"{function.__qualname__}() got an unexpected keyword argument {unknown[0]!r}"
            raise TypeError(text)
        return function(*arguments, **keywords)

    vars(checked)["__signature__"] = signature.replace(parameters=parameters)
    return checked


@functools.cache
def _keywords_of(options: type) -> tuple[list[inspect.Parameter], set[str]]:
    """The parameters for a set of options, and the names of those that belong to formats."""
    hints = get_type_hints(options)
    of_formats = hints.keys() & (READER_OPTIONS | WRITER_OPTIONS)
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in hints.items()
        if name not in of_formats
    ]
    return parameters, of_formats
