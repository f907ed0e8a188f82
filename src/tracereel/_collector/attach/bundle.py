"""The probe as one file, for a process that lacks tracereel or may not read ours."""

import marshal
import os
import zlib
from importlib.machinery import SourceFileLoader
from types import CodeType

import tracereel
from tracereel._collector.attach.session import AttachSession
from tracereel._collector.outside.target import Target
from tracereel._probe import _native
from tracereel._probe.library_folders import PACKAGE_FOLDER

_LOADER = "tracereel._probe.visit_loader"
_MODULES = (
    *("_probe.attachment", "_probe.budget_hooks", "_probe.control", "_probe.environment"),
    *("_probe.folders", "_probe.hooks", "_probe.library_folders", "_probe.listeners"),
    *("_probe.pools", "_probe.visit", "_util.bugs", "_util.scratch"),
)
# The process may run this after the folder has gone, when anyone could have made its path anew. But
# nobody can give a new file the old one's time of change.
_SOURCE = """\
import marshal,sys,posix as p
f=p.open({path!a},p.O_NONBLOCK)
try:s=p.fstat(f);d=(s.st_ino,s.st_ctime_ns)=={identity} and p.read(f,s.st_size)
finally:p.close(f)
c,n,b=marshal.loads(d);m=sys.modules.get(n) or type(sys)(n)
if n not in sys.modules:exec(c,vars(m));sys.modules[n]=m
m.main(b,{has_library},{interval_us})
"""


class Bundle:
    def __init__(self, session: AttachSession) -> None:
        """Puts the probe into the session."""
        codes = {f"tracereel.{name}": _compiled(f"tracereel.{name}") for name in _MODULES}
        with open(_native.__file__, "rb") as file:
            self._library = file.read()
        times = [(code.co_filename, os.path.getmtime(code.co_filename)) for code in codes.values()]
        name = f"_tracereel_attached_{zlib.crc32(ascii(times).encode() + self._library):08x}"
        contents = {
            "version": tracereel.__version__,
            "codes": codes,
            "library": self._library,
            "library_path": _native.__file__,
            "folder": session.inner_folder,
        }
        data = marshal.dumps((_compiled(_LOADER), name, contents))
        self._path, status = session.add_file(data)
        self._identity = status.st_ino, status.st_ctime_ns

    def source_for(self, target: Target) -> str:
        """What starts the probe in that process. Raises Unreadable if it has ended."""
        return _SOURCE.format(
            path=os.fsencode(self._path),
            identity=self._identity,
            has_library=self._has_our_library(target),
            interval_us=target.memory.word(target.runtime.switch_interval),
        )

    def _has_our_library(self, target: Target) -> bool:
        """Whether it has loaded one just like ours, or else has loaded none and can reach ours."""
        name, root = f"/{os.path.basename(_native.__file__)}", f"/proc/{target.proc_id}/root"
        loaded = [m for m in target.mappings if m.path.endswith(f"/_probe{name}")]
        try:
            if not loaded:
                return os.path.samefile(root + _native.__file__, _native.__file__)
            path = root + loaded[0].label  # That of a file which has been replaced names nothing.
            if os.path.getsize(path) != len(self._library):
                return False
            with open(path, "rb") as file:
                return file.read(len(self._library)) == self._library
        except OSError:
            return False


def _compiled(name: str) -> CodeType:
    path = os.path.join(os.path.dirname(PACKAGE_FOLDER), *name.split(".")) + ".py"
    code = SourceFileLoader(name, path).get_code(name)
    assert code
    return code
