"""The probe's stay in a process that `tracereel attach` has entered.

Only `visit_loader.py` calls this, on its own copies of the probe's modules.
"""

import os
import sys

from tracereel._probe import _native, attachment, folders

# Each system call gives the GIL away, and beside busy threads it takes this long to get it back.
_SWITCH_INTERVAL = 0.0002

_programs_interval: float | None = None


def begin(folder: str) -> None:
    if _native.is_recording() and _native.ring():
        if not attachment.session or attachment.session.main != folder:  # Else it came by `fork`.
            _leave_message(folder, "it is being recorded already", folders.REFUSAL_SUFFIX)
        return
    _hurry()
    try:
        attachment.detach()  # from a recording whose collector has died
        _restart_events()
        attachment.visit = attachment.Visit(
            lambda text, suffix: _leave_message(folder, text, suffix), lambda: _end(folder)
        )
        attachment.attach(folders.Folders(folder, folder))
    finally:
        _stop_hurrying()


def _end(folder: str) -> None:
    attachment.leave_session()
    _restart_events()
    if not _native.ring():
        _remove_what_is_ours(folder)


def _restart_events() -> None:
    """The program's own tracereel has the same tool id, and what either disables stays so."""
    if sys.version_info >= (3, 12):
        sys.monitoring.restart_events()


def _hurry() -> None:
    global _programs_interval
    _programs_interval = sys.getswitchinterval()
    sys.setswitchinterval(min(_programs_interval, _SWITCH_INTERVAL))


def _stop_hurrying() -> None:
    global _programs_interval
    interval, _programs_interval = _programs_interval, None
    # Python cuts the interval to whole microseconds, which must not take one off each time.
    if interval and abs(sys.getswitchinterval() - _SWITCH_INTERVAL) < 2e-6:
        sys.setswitchinterval(interval + 5e-7)


def _leave_message(folder: str, text: str, suffix: str) -> None:
    try:
        folders.leave_message(f"{folder}/{folders.new_name()}{suffix}", text)
    except OSError:
        return  # The command has ended.


def _remove_what_is_ours(folder: str) -> None:
    """After the command was killed. If another user ran it, its next run removes the rest."""
    try:
        os.unlink(f"{folder}/{attachment.pool_name}")
        # By a descriptor, since another user may have put a link in the folder's place.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(descriptor).st_uid == os.geteuid():
                for name in os.listdir(descriptor):
                    os.unlink(name, dir_fd=descriptor)
                os.rmdir(folder)
                os.rmdir(os.path.dirname(folder))
        finally:
            os.close(descriptor)
    except OSError:
        return


os.register_at_fork(after_in_child=_stop_hurrying)
