"""The variables through which a recording reaches the Python processes that a program starts."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping

SESSION_VARIABLE = "TRACEREEL_SESSION"
_BOOT_FOLDER = os.path.join(os.path.dirname(__file__), "boot")


def pass_on(environment: "MutableMapping[str, str]", folder: str) -> None:
    withdraw(environment)
    # An empty entry would put the working folder on the path.
    entries = filter(None, (_BOOT_FOLDER, environment.get("PYTHONPATH")))
    environment["PYTHONPATH"] = os.pathsep.join(entries)
    environment[SESSION_VARIABLE] = folder


def withdraw(environment: "MutableMapping[str, str]") -> None:
    environment.pop(SESSION_VARIABLE, None)
    entries = environment.get("PYTHONPATH", "").split(os.pathsep)
    if entries == [_BOOT_FOLDER]:
        del environment["PYTHONPATH"]
    elif _BOOT_FOLDER in entries:
        environment["PYTHONPATH"] = os.pathsep.join(e for e in entries if e != _BOOT_FOLDER)
