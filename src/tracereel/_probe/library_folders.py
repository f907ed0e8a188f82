"""Where this interpreter keeps the code that is not the program's own."""

import os
import sys

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))
_STANDARD_FOLDER = os.path.dirname(getattr(os, "__file__", ""))
#: Whether each folder that has been listed has packages. A child of `fork` inherits that.
_listed: dict[str, bool] = {}


def library_folders(is_fork: bool) -> list[str]:
    """The standard library's, those of installed packages and their commands, and tracereel's."""
    if not is_fork:
        _listed.clear()
    folders = [_STANDARD_FOLDER, PACKAGE_FOLDER]
    for entry in sys.path:
        if type(entry) is str and _has_installed_packages(entry):
            folders.append(entry)
    commands = os.path.dirname(sys.executable or "")
    if os.path.basename(commands) == "bin":
        folders.append(commands)
    return [folder for folder in folders if os.path.isabs(folder)]


def _has_installed_packages(folder: str) -> bool:
    """`pip install --target` may fill any folder, but that of the program stays its own."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    if _STANDARD_FOLDER and f"{folder}/".startswith(f"{_STANDARD_FOLDER}/"):
        return False  # It counts already.
    try:
        starts = [os.getcwd(), *map(os.path.abspath, sys.orig_argv[1:])]
        if any(f"{start}/".startswith(f"{folder}/") for start in starts):
            return False
        if folder not in _listed:
            _listed[folder] = any(name.endswith(".dist-info") for name in os.listdir(folder))
    except (OSError, ValueError):
        return False
    return _listed[folder]
