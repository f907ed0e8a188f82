"""`zone` as a decorator."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from tracereel._probe._native import zone

_Function = Callable[..., Any]


def decorate(template: zone, function: Any) -> Any:
    """Wrap a function in one of the same kind. The zone covers a coroutine's whole life."""
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(template, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"zone takes a name or a function, not {function!r}")
    if inspect.iscoroutinefunction(function):
        wrap = _wrap_coroutine
    elif inspect.isasyncgenfunction(function):
        wrap = _wrap_async_generator
    elif inspect.isgeneratorfunction(function):
        wrap = _wrap_generator
    else:
        wrap = _wrap_plain
    name = getattr(function, "__qualname__", type(function).__qualname__)
    inner = inspect.unwrap(function)
    code = getattr(inner, "__code__", None)
    is_plain = wrap is _wrap_plain and inner is function
    module = str(getattr(function, "__module__", None)) if is_plain else None
    covers_awaits = wrap in (_wrap_coroutine, _wrap_async_generator)
    # Calls of a coroutine overlap, and each needs a zone object of its own to end the right one.
    make_zone = functools.partial(template._for_function, name, code, module, covers_awaits)
    return functools.wraps(function)(wrap(function, make_zone))


def _wrap_plain(function: _Function, make_zone: Callable[[], zone]) -> _Function:
    mark = make_zone()

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with mark:
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: _Function, make_zone: Callable[[], zone]) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with make_zone():
            return await function(*args, **kwargs)

    return wrapper


def _wrap_generator(function: _Function, make_zone: Callable[[], zone]) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with make_zone():
            return (yield from function(*args, **kwargs))

    return wrapper


def _wrap_async_generator(function: _Function, make_zone: Callable[[], zone]) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with make_zone():
            generator = function(*args, **kwargs)
            step = generator.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as error:
                    step = generator.athrow(error)

    return wrapper
