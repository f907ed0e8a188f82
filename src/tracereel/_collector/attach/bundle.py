"""The probe as one file, for a process that lacks tracereel or may not read ours."""

import _imp
import marshal
import os
import zlib
from importlib.machinery import SourceFileLoader
from types import CodeType

import tracereel
from tracereel._collector.attach.session import AttachSession
from tracereel._probe import _native
from tracereel._probe.library_folders import PACKAGE_FOLDER

_LOADER = "tracereel._probe.visit_loader"
_MODULES = (
    *("_probe.attachment", "_probe.budget_hooks", "_probe.control", "_probe.environment"),
    *("_probe.folders", "_probe.hooks", "_probe.library_folders", "_probe.listeners"),
    *("_probe.hurry", "_probe.pools", "_probe.visit", "_util.bugs", "_util.scratch"),
)
# The process may run this long after the folder has gone, when anyone could make its path anew. So
# it checks the bundle with a secret key. `source_hash` is SipHash, and needs no library.
# `_probe/hurry.py` explains the switch interval.
_SOURCE = """\
import _imp,marshal,sys,posix as p
i=sys.getswitchinterval();sys.setswitchinterval(2e-4)
try:
 f=p.open({path!a},p.O_NONBLOCK)
 try:d=p.read(f,{size})
 finally:p.close(f)
finally:sys.setswitchinterval(i+5e-7)
if _imp.source_hash({key},d)=={digest!a}:
 c,n,b=marshal.loads(d);m=sys.modules.get(n) or type(sys)(n)
 if n not in sys.modules:exec(c,vars(m));sys.modules[n]=m
 m.main(b)
"""


def provide_probe(session: AttachSession) -> str:
    """Put the probe into the session. Returns the source that starts it from there."""
    codes = {f"tracereel.{name}": _compiled(f"tracereel.{name}") for name in _MODULES}
    with open(_native.__file__, "rb") as file:
        library = file.read()
    times = [(code.co_filename, os.path.getmtime(code.co_filename)) for code in codes.values()]
    name = f"_tracereel_attached_{zlib.crc32(ascii(times).encode() + library):08x}"
    contents = {
        "version": tracereel.__version__,
        "codes": codes,
        "library": library,
        "library_path": _native.__file__,
        "folder": session.inner_folder,
    }
    data = marshal.dumps((_compiled(_LOADER), name, contents))
    key = int.from_bytes(os.urandom(8)) >> 1
    path = os.fsencode(session.add_file(data))
    return _SOURCE.format(path=path, size=len(data), key=key, digest=_imp.source_hash(key, data))


def _compiled(name: str) -> CodeType:
    path = os.path.join(os.path.dirname(PACKAGE_FOLDER), *name.split(".")) + ".py"
    code = SourceFileLoader(name, path).get_code(name)
    assert code
    return code
