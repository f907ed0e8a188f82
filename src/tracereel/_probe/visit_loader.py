"""What `tracereel attach` runs first in a process. It loads the probe from a bundle.

The probe's modules stay out of `sys.modules`: the program may have another tracereel, or import one
later. This one stays there under a name of its own, and keeps them for the next time, since a
library cannot be unloaded.
"""

import _imp
import builtins
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

_NATIVE = "tracereel._probe._native"
_SHORT_INTERVAL_US = 21  # as in native/gil.c
_LONGEST_WAIT_SECONDS = 2
_Module = type(sys)
_importer: "_Importer | None" = None
_usual_interval_us = 0


class _Importer:
    def __init__(self, bundle: "dict[str, Any]") -> None:
        self._codes = bundle["codes"]
        self._builtins = vars(builtins) | {"__import__": self._import}
        self.modules: dict[str, ModuleType] = {}
        vars(self.module("tracereel"))["__version__"] = bundle["version"]

    def module(self, name: str) -> "ModuleType":
        """A package is empty."""
        if name not in self.modules:
            module = _Module(name)
            if code := self._codes.get(name):
                vars(module).update(__builtins__=self._builtins, __file__=code.co_filename)
                exec(code, vars(module))
            self.modules[name] = module
        return self.modules[name]

    def _import(
        self, name: str, scope: object = None, _: object = None, names: "Any" = (), level: int = 0
    ) -> "ModuleType":
        if name.partition(".")[0] != "tracereel":
            return __import__(name, fromlist=names)
        module = self.module(name)
        for member in names or ():
            if f"{name}.{member}" in (_NATIVE, *self._codes):
                setattr(module, member, self.module(f"{name}.{member}"))
        return module


def _load_native(bundle: "dict[str, Any]", has_our_library: bool) -> "ModuleType":
    """If the program's tracereel is the same as ours, they share it, and its marks are recorded."""
    if has_our_library and _NATIVE in sys.modules:
        return sys.modules[_NATIVE]
    if has_our_library and os.access(bundle["library_path"], os.R_OK):
        return _load_library(bundle["library_path"])
    with open(_nameless_file(bundle["folder"]), "wb") as file:
        file.write(bundle["library"])
        file.flush()
        # The loader knows a library by its path, and no other will have one with this thread's id.
        return _load_library(f"/proc/{os.readlink('/proc/thread-self')}/fd/{file.fileno()}")


def _nameless_file(session_folder: str) -> int:
    """A descriptor. The file may be run, and nobody can replace it."""
    for folder in (session_folder, "/tmp", "/var/tmp"):
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            path = f"{folder}/tracereel-{os.urandom(8).hex()}.so"
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(path)
            return descriptor
    if not hasattr(os, "memfd_create"):
        raise ImportError("it has no temporary folder that allows running code")
    return os.memfd_create("tracereel")  # Last, since some sandboxes kill a process for it.


def _is_listing_libraries() -> bool:
    """threadpoolctl does. It holds the loader's lock then, and needs the GIL to give it back."""
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame:
            if "dl_iterate_phdr" in frame.f_code.co_names:
                return True
            frame = frame.f_back
    return False


def _load_library(path: str) -> "ModuleType":
    theirs = sys.modules.get(_NATIVE)
    spec: Any = _Module(_NATIVE)  # `importlib` may not have been imported, and any object does.
    spec.name, spec.origin = _NATIVE, path
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while "_ctypes" in sys.modules and _is_listing_libraries():
        if time.monotonic() > deadline:
            raise ImportError("one of its threads keeps the loader's lock")
    module = _imp.create_dynamic(spec)
    sys.modules.pop(_NATIVE, None)
    if theirs:
        sys.modules[_NATIVE] = theirs
    return module


def main(bundle: "dict[str, Any]", has_our_library: bool, switch_interval_us: int) -> None:
    """`_collector/attach/bundle.py` makes these."""
    global _importer, _usual_interval_us
    _importer, _usual_interval_us = _importer or _Importer(bundle), switch_interval_us
    try:
        if _NATIVE not in _importer.modules:
            _importer.modules[_NATIVE] = _load_native(bundle, has_our_library)
        visit = _importer.module("tracereel._probe.visit")
    except Exception as error:  # Such as a C library that is older than ours, or an audit hook's.
        reason = os.fsencode(f"tracereel's probe does not load there: {error}")
        os.symlink(reason[:4000], f"{bundle['folder']}/{os.getpid()}-00000000.refusal")
    else:
        visit.begin(bundle["folder"])


def _end_hurry_in_child() -> None:
    """The thread that has shortened the switch interval is not there to put it back."""
    if round(sys.getswitchinterval() * 1e6) == _SHORT_INTERVAL_US:
        sys.setswitchinterval((_usual_interval_us + 0.5) / 1e6)


os.register_at_fork(after_in_child=_end_hurry_in_child)
