"""Where this interpreter keeps the code that is not the program's own."""

import os
import sys

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))


def library_folders() -> list[str]:
    """The standard library's, those of installed packages and their commands, and tracereel's."""
    folders = [os.path.dirname(getattr(os, "__file__", "")), PACKAGE_FOLDER]
    for entry in sys.path:
        if type(entry) is str and os.path.basename(entry) in ("site-packages", "dist-packages"):
            folders.append(entry)
    commands = os.path.dirname(sys.executable or "")
    if os.path.basename(commands) == "bin":
        folders.append(commands)
    return [folder for folder in folders if os.path.isabs(folder)]
