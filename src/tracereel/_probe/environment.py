"""The variables through which a recording reaches the Python processes that a program starts."""

import os

from tracereel._probe.folders import Folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping

SESSION_VARIABLE = "TRACEREEL_SESSION"
_GUEST_VARIABLE = "TRACEREEL_GUEST_SESSION"
_BOOT_FOLDER = os.path.join(os.path.dirname(__file__), "boot")


def session_in(environment: "Mapping[str, str]") -> Folders | None:
    main = environment.get(SESSION_VARIABLE)
    return Folders(main, environment.get(_GUEST_VARIABLE)) if main else None


def pass_on(environment: "MutableMapping[str, str]", session: Folders) -> None:
    withdraw(environment)
    # An empty entry would put the working folder on the path.
    entries = filter(None, (_BOOT_FOLDER, environment.get("PYTHONPATH")))
    environment["PYTHONPATH"] = os.pathsep.join(entries)
    environment[SESSION_VARIABLE] = session.main
    if session.guest:
        environment[_GUEST_VARIABLE] = session.guest


def withdraw(environment: "MutableMapping[str, str]") -> None:
    environment.pop(SESSION_VARIABLE, None)
    environment.pop(_GUEST_VARIABLE, None)
    entries = environment.get("PYTHONPATH", "").split(os.pathsep)
    if entries == [_BOOT_FOLDER]:
        del environment["PYTHONPATH"]
    elif _BOOT_FOLDER in entries:
        environment["PYTHONPATH"] = os.pathsep.join(e for e in entries if e != _BOOT_FOLDER)
