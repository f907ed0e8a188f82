"""A function or a mark, as the collector knows it."""

from typing import NamedTuple


class Site(NamedTuple):
    """A row of `sites` without its id."""

    name: str | None
    function: str | None
    file: str | None
    line: int | None
    color: int | None
    category: str | None
