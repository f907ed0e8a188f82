"""Starts the probe in a program that `tracereel record` runs.

This folder is first on PYTHONPATH, so the interpreter itself runs the program, and its argv,
`__main__`, tracebacks and exit are the real ones. All signs of that detour are removed here.
"""

import os
import sys


def _boot() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    first, separator, rest = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if first == here and separator:
        os.environ["PYTHONPATH"] = rest
    elif first == here:
        del os.environ["PYTHONPATH"]
    folder = os.environ.pop("TRACEREEL_SESSION", None)

    # Hand over to the sitecustomize that this one hides. If there is none, `site` expects the
    # ImportError.
    del sys.modules["sitecustomize"]
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    finally:
        if folder:
            from tracereel._probe import attachment

            attachment.attach(folder, at_start_up=True)


_boot()
