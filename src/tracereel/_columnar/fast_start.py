"""Importing NumPy and pyarrow with the least work, in a process that runs only tracereel.

Reading a small trace takes a tenth of the time of these imports. The API never comes here, since
a user's program must get both libraries as they are.
"""

import gc
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

#: NumPy's core is private, so any later version is imported whole.
NEWEST_KNOWN_NUMPY = (2, 6)
_NUMPY_DOCSTRINGS = ("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars")
#: The libraries import these for functions that no command calls.
_SELDOM_USED = ("ctypes", "linecache", "pickle", "platform", "socket", "textwrap", "tokenize")


def use_one_blas_thread() -> None:
    """We do no linear algebra, and NumPy's idle threads would spin on a core that we need."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def import_libraries() -> None:
    if "pyarrow" in sys.modules:
        return
    gc.disable()
    with _deferred(*_SELDOM_USED), hidden("cloudpickle"):
        if "numpy" not in sys.modules:
            _import_core_of_numpy()
        import pyarrow  # noqa: F401
    gc.freeze()  # What the imports made is never garbage, so no collection need look at it.
    gc.enable()


@contextmanager
def hidden(package: str) -> Iterator[None]:
    """Meanwhile the package seems not to be installed, unless it has been imported already."""

    class Finder:
        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> None:
            if name == package:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    sys.meta_path.insert(0, Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(Finder)


@contextmanager
def _deferred(*names: str) -> Iterator[None]:
    """Whoever imports one of these meanwhile gets a stand-in, which imports it on first use."""
    stand_ins = {name: _StandIn(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> object:
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), attribute)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def _import_core_of_numpy() -> None:
    """`numpy` gets arrays, types and ufuncs now. Asking it for anything else imports the rest."""
    spec = importlib.util.find_spec("numpy")
    if not spec or not (loader := spec.loader):
        return
    numpy = sys.modules["numpy"] = importlib.util.module_from_spec(spec)
    names = vars(numpy)
    version = importlib.import_module("numpy.version").version
    if not (2, 0) <= tuple(map(int, version.split(".")[:2])) <= NEWEST_KNOWN_NUMPY:
        loader.exec_module(numpy)
        return
    lock, has_begun = threading.RLock(), False

    def import_the_rest(name: str) -> object:
        nonlocal has_begun
        # Python also asks for a module that is being imported. The rest may need that one whole.
        if f"numpy.{name}" in sys.modules and name not in names:
            raise AttributeError(name)
        with lock:
            if not has_begun:
                has_begun = True
                loader.exec_module(numpy)
        if names["__getattr__"] is import_the_rest:  # The rest is asking, on its way.
            raise AttributeError(name)
        return getattr(numpy, name)

    # These are the first steps of NumPy's own `__init__`.
    names["__version__"] = version
    names["_NoValue"] = importlib.import_module("numpy._globals")._NoValue
    importlib.import_module("numpy._distributor_init")
    sys.modules.update({name: ModuleType(name) for name in _NUMPY_DOCSTRINGS})
    core = importlib.import_module("numpy._core")
    names.update({name: getattr(core, name) for name in core.__all__})
    names.update({name: getattr(core.multiarray, name) for name in ("packbits", "unpackbits")})
    names["__getattr__"] = import_the_rest
