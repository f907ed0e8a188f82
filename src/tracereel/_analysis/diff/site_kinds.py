"""What a site is to the search for causes."""

import enum

import numpy as np

from tracereel._analysis.own_code import roles
from tracereel._columnar.keys import SiteKeys
from tracereel._model import known_functions as known
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import Row
from tracereel._model.source import Source

#: In the own-code view, one call of these packages holds an event loop.
_LOOP_PACKAGES = ("asyncio: ", "uvicorn: ", "uvloop: ", "anyio: ", "trio: ", "aiohttp: run_app")
_WAITING = known.WAIT_FOR_OTHERS | known.WAIT_FOR_WORK | known.SERVE_AND_WAIT


class SiteKind(enum.IntEnum):
    OWN = 0
    LIBRARY = 1
    #: It waits for another thread, process or task, where the change may begin. In between, it
    #: may run own code as a DISPATCHER does.
    WAIT = 2
    #: It runs own code whenever that is due, as an event loop does.
    DISPATCHER = 3
    #: The loading of a library's module.
    IMPORT = 4
    #: A function of importlib.
    IMPORTER = 5
    IDLE = 6


_BY_CATEGORY = {
    roles.LIBRARY: SiteKind.LIBRARY,
    roles.WAIT: SiteKind.WAIT,
    roles.IMPORT: SiteKind.IMPORT,
    roles.OUTSIDE: SiteKind.DISPATCHER,
    roles.IDLE: SiteKind.IDLE,
    "gc": SiteKind.LIBRARY,
    "task": SiteKind.WAIT,
}


def site_kinds(source: Source, keys: SiteKeys, is_own_code_view: bool) -> NumpyArray:
    """The SiteKind of each key. A name that a zone was given as it ran counts as own code."""
    sites = source.zone_sites().to_pylist()
    site_keys = list(map(keys.key, sites))
    kinds = np.zeros(len(keys), np.int8)
    if is_own_code_view:
        kinds[site_keys] = list(map(_kind_in_view, sites))
    elif any((site["file"] or "").endswith(".py") for site in sites):
        functions = roles.Roles(source, (), ()).functions
        kinds[site_keys] = list(map(_kind_in_whole, sites, functions))
    return kinds


def _kind_in_view(site: Row) -> SiteKind:
    if site["category"] == roles.LIBRARY and site["name"].startswith(_LOOP_PACKAGES):
        return SiteKind.DISPATCHER
    return _BY_CATEGORY.get(site["category"], SiteKind.OWN)


def _kind_in_whole(site: Row, function: str | None) -> SiteKind:
    """`function` is "module:function" for a library's site."""
    if function is None:
        return SiteKind.WAIT if site["category"] == "task" else SiteKind.OWN
    if function in _WAITING:
        return SiteKind.WAIT
    if function in known.SERVE:
        return SiteKind.DISPATCHER
    if function.startswith(("importlib._bootstrap", "zipimport:")):
        return SiteKind.IMPORTER
    return SiteKind.IMPORT if function.endswith(":<module>") else SiteKind.LIBRARY
