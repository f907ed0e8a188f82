"""The probe as one file, for a process that lacks tracereel or may not read ours."""

import _imp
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
# The process may run this long after the folder has gone, when anyone could make its path anew. So
# it checks the bundle with a secret key. `source_hash` is SipHash, and needs no library.
_SOURCE = """\
import _imp,marshal,sys,posix as p
f=p.open({path!a},p.O_NONBLOCK)
try:d=p.read(f,{size})
finally:p.close(f)
if _imp.source_hash({key},d)=={digest!a}:
 c,n,b=marshal.loads(d);m=sys.modules.get(n) or type(sys)(n)
 if n not in sys.modules:exec(c,vars(m));sys.modules[n]=m
 m.main(b,{shares})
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
        key = int.from_bytes(os.urandom(8)) >> 1
        self._fields = {
            "path": os.fsencode(session.add_file(data)),
            "size": len(data),
            "key": key,
            "digest": _imp.source_hash(key, data),
        }

    def source_for(self, target: Target) -> str:
        """What starts the probe in that process."""
        return _SOURCE.format(**self._fields, shares=self._has_our_library(target))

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
