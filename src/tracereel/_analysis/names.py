"""What a name given by a user stands for."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from tracereel._errors import UsageError
from tracereel._model.source import Source

_MOST_SUGGESTED = 5
_NO_PART_OF_A_NAME = re.compile(r"\(anonymous namespace\)::|<[^<>]*>")


def names_matching(wanted: str, names: Sequence[str]) -> list[str]:
    """That very name, or else those that fit it as a shell pattern."""
    return [wanted] if wanted in names else [name for name in names if fnmatchcase(name, wanted)]


def zone_names(sources: Iterable[Source], wanted: str) -> set[str]:
    """The names of zones that `wanted` stands for.

    A method may be named without its class, and a library's function without its package.
    `wanted` itself is always among them, since a zone's name may differ from its site's.
    """
    return {wanted, *names_like(wanted, site_names(sources))}


def names_like(wanted: str, names: Sequence[str]) -> list[str]:
    endings = f".{wanted}", f": {wanted}"
    methods = [] if wanted in names else [name for name in names if name.endswith(endings)]
    return methods or names_matching(wanted, names)


def function_names(sources: Sequence[Source], wanted: str) -> set[str]:
    """The names of sampled functions that `wanted` stands for. It is an error if there are none."""
    known = list(dict.fromkeys(site_names(sources)))
    native = (name for name in known if is_native_name(name, wanted))
    if not (names := {*names_like(wanted, known), *native}):
        raise no_such(sources[0], "function", wanted, known)
    return names


def is_native_name(name: str, wanted: str) -> bool:
    """Whether `wanted` is "draw" or "game::draw", for such as "void game::draw<int>(int)"."""
    plain = name
    while (shorter := _NO_PART_OF_A_NAME.sub("", plain)) != plain:
        plain = shorter
    if "(" in plain:
        plain = plain.partition("(")[0].rpartition(" ")[2]
    return name == wanted or f"::{plain}".endswith(f"::{wanted}")


def site_names(sources: Iterable[Source]) -> list[str]:
    return [name for s in sources for name in s.table("sites")["name"].to_pylist() if name]


def no_such(source: Source, what: str, wanted: str, names: Iterable[str]) -> UsageError:
    """The error for a name that the trace lacks. It lists the names that are most like it."""
    import difflib

    known = list(dict.fromkeys(names))
    near = [name for name in known if wanted.lower() in name.lower()]
    near = near or difflib.get_close_matches(wanted, known, _MOST_SUGGESTED, 0.4) or known
    shown = [repr(name) for name in near[:_MOST_SUGGESTED]]
    if len(shown) < len(known):
        shown.append("...")
    listed = ", ".join(shown) or "none"
    return UsageError(f"{source.name}: no {what} matches {wanted!r}; it has {listed}")
