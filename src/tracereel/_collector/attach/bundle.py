"""The probe as one file, for a process that lacks tracereel or may not read ours."""

import importlib.util
import marshal
import os
import zlib
from importlib.machinery import SourceFileLoader
from types import CodeType

import tracereel
from tracereel._collector.attach.session import BUNDLE, AttachSession
from tracereel._probe import _native

_LOADER = "tracereel._probe.visit_loader"
_MODULES = (
    *("_probe.attachment", "_probe.budget_hooks", "_probe.control", "_probe.environment"),
    *("_probe.folders", "_probe.hooks", "_probe.library_folders", "_probe.listeners"),
    *("_probe.pools", "_probe.visit", "_util.bugs", "_util.scratch"),
)
# The process may run this long after the folder has gone, and anyone could then make its path anew.
# But nobody can give a new file the old one's time of change.
_SOURCE = """\
import marshal,posix as p
f=p.open({path!a},p.O_NONBLOCK)
try:s=p.fstat(f);d=(s.st_ino,s.st_ctime_ns)=={identity} and p.read(f,s.st_size)
finally:p.close(f)
c,BUNDLE=marshal.loads(d);exec(c)
"""


def provide_probe(session: AttachSession) -> str:
    """Put the probe into the session. Returns the source that starts it from there."""
    codes = {f"tracereel.{name}": _compiled(f"tracereel.{name}") for name in _MODULES}
    with open(_native.__file__, "rb") as file:
        library = file.read()
    times = [(code.co_filename, os.path.getmtime(code.co_filename)) for code in codes.values()]
    contents = {
        "build": zlib.crc32(ascii(times).encode() + library),
        "version": tracereel.__version__,
        "codes": codes,
        "library": library,
        "library_path": _native.__file__,
        "folder": session.inner_folder,
    }
    status = session.add_bundle(marshal.dumps((_compiled(_LOADER), contents)))
    path = os.fsencode(os.path.join(session.inner_folder, BUNDLE))
    return _SOURCE.format(path=path, identity=(status.st_ino, status.st_ctime_ns))


def _compiled(name: str) -> CodeType:
    spec = importlib.util.find_spec(name)
    assert spec
    assert isinstance(spec.loader, SourceFileLoader)
    code = spec.loader.get_code(name)
    assert code
    return code
