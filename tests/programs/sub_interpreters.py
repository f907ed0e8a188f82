"""Runs code in an isolated sub-interpreter, and in one that shares the main one's GIL."""

import sys

CODE = "print('inside', flush=True)"


def after():
    pass


if sys.version_info >= (3, 13):
    import _interpreters

    for kind in ("isolated", "legacy"):
        interpreter = _interpreters.create(kind)
        _interpreters.exec(interpreter, CODE)
        _interpreters.destroy(interpreter)
else:
    import _xxsubinterpreters

    for isolated in (True, False):
        interpreter = _xxsubinterpreters.create(isolated=isolated)
        _xxsubinterpreters.run_string(interpreter, CODE)
        _xxsubinterpreters.destroy(interpreter)
after()
