"""`--args`: what its patterns mean, and putting the probe's notes into a zone's `args`."""

import json
import os
import shlex
from collections.abc import Collection, Iterator, Sequence

from tracereel._collector._drain import BadNote
from tracereel._errors import UsageError
from tracereel._util.patterns import Patterns, compile_patterns

#: One way to read a pattern: its number, where the code is (None for anywhere), and a shell pattern
#: for the function's name. `_probe/native/arguments.c` does the matching.
Reading = tuple[int, Patterns | None, bytes]


def compile_function_patterns(texts: Sequence[str]) -> tuple[Reading, ...]:
    return tuple(
        (number, compile_patterns([place] if place else []), os.fsencode(function))
        for number, text in enumerate(texts)
        for place, function in _readings(text)
    )


def _readings(text: str) -> Iterator[tuple[str | None, str]]:
    """Each place and function that the text may name. Only the running program can tell which."""
    place, colon, function = text.rpartition(":")
    if not function.strip() or "\0" in text:
        raise UsageError(f"--args takes a function, a module or a path, not {text!r}")
    if colon and not os.path.lexists(text):
        yield place.rstrip(":"), function
        return
    yield text, "*"
    if os.sep not in text:
        parts = text.split(".")
        for count in range(len(parts)):
            yield ".".join(parts[:count]), ".".join(parts[count:])


def describe_unmatched(texts: Sequence[str], matched: Collection[int]) -> str:
    """A warning about the patterns that chose no function. Empty if there are none."""
    unmatched = [f"--args {shlex.quote(text)}" for n, text in enumerate(texts) if n not in matched]
    if not unmatched:
        return ""
    return (
        f"no Python function that was recorded matches {' or '.join(unmatched)};"
        " give a name such as save, Cart.save, shop.cart or shop.cart:save"
    )


def add_members(details: dict[str, str], members: str) -> None:
    """Add to a zone's `args` the members of a JSON object, which come without their braces."""
    try:
        added = json.loads(f"{{{members}}}")
    except (ValueError, RecursionError):
        raise BadNote("its arguments are no JSON") from None
    earlier = details.get("args")
    if earlier is None or earlier == "{}":
        details["args"] = f"{{{members}}}"
    elif "exception" in added and '"exception"' in earlier:  # A parameter may have that name.
        renamed = {
            "exception (argument)" if name == "exception" else name: value
            for name, value in json.loads(earlier).items()
        }
        details["args"] = json.dumps(renamed | added)
    elif added:
        details["args"] = f"{earlier[:-1]}, {members}}}"
