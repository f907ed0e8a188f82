"""Whether something else has a process already: a recording, or a debugger."""

import errno
import os
import re

from tracereel._collector._pool import NotAPool, Pool
from tracereel._collector.outside.memory import Unreadable
from tracereel._collector.outside.target import Target
from tracereel._collector.samplers.permission import explain_debugger
from tracereel._errors import RecordingError
from tracereel._probe._native import POOL_HEADER_SIZE

_POOL = re.compile(r".*/tracereel-[^/]*(/[^/]+){0,2}\.pool", re.DOTALL)


def check_is_free(target: Target, own_folder: str | None = None) -> None:
    """Raises RecordingError if it is not. Else no other `attach` can take it until it is closed."""
    if not target.memory.try_to_lock():
        raise RecordingError(
            f"process {target.pid}: it is already being recorded by another `tracereel attach`;"
            " end that one first"
        )
    for mapping in target.mappings:
        is_foreign = _POOL.fullmatch(mapping.path) and os.path.dirname(mapping.path) != own_folder
        if is_foreign and (pool := _live_pool(target, mapping.start, mapping.path)):
            if pool.is_idle:
                remedy = "it listens for captures, so use `tracereel capture`"
            else:
                remedy = "read that recording's file, which works while it grows, or end it"
            raise RecordingError(f"process {target.pid}: it is already being recorded; {remedy}")
    if not own_folder and (debugger := explain_debugger(target.proc_id)):
        raise RecordingError(f"process {target.pid}: {debugger}. `tracereel dump` works beside it")


def _live_pool(target: Target, address: int, path: str) -> Pool | None:
    """A collector maps the pools of others, and a pool can outlast its recording."""
    try:
        pool = Pool(memoryview(bytearray(target.memory.read(address, POOL_HEADER_SIZE))))
    except (Unreadable, NotAPool):
        return None
    is_over = pool.is_closed or pool.orphaned_ticks or _collector_has_died(target.proc_id, path)
    return pool if pool.pid == target.inner_pid and not is_over else None


def _collector_has_died(proc_id: int, pool_path: str) -> bool:
    doorbell = f"/proc/{proc_id}/root{os.path.dirname(pool_path)}/doorbell"
    try:
        os.close(os.open(doorbell, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW))
    except OSError as error:
        return error.errno == errno.ENXIO
    return False
