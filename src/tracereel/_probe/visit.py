"""The probe's stay in a process that `tracereel attach` has entered.

Only `visit_loader.py` calls this, on its own copies of the probe's modules.
"""

import os
import sys

from tracereel._probe import _native, attachment, folders


def begin(folder: str) -> None:
    if _native.is_recording() and _native.ring():
        if not attachment.session or attachment.session.main != folder:  # Else it came by `fork`.
            _leave_message(folder, "it is being recorded already", folders.REFUSAL_SUFFIX)
        return
    attachment.detach()  # from a recording whose collector has died
    _restart_events()
    attachment.visit = attachment.Visit(
        lambda text, suffix: _leave_message(folder, text, suffix), lambda: _end(folder)
    )
    attachment.attach(folders.Folders(folder, folder))


def _end(folder: str) -> None:
    attachment.leave_session()
    _restart_events()
    if not _native.ring():
        _remove_what_is_ours(folder)


def _restart_events() -> None:
    """The program's own tracereel has the same tool id, and what either disables stays so."""
    if sys.version_info >= (3, 12):
        sys.monitoring.restart_events()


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
