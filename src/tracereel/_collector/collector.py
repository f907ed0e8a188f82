"""Rounds: each drains every pool, appends what it found, and only then frees the chunks."""

import functools
import mmap
from collections.abc import Callable
from typing import Any

from tracereel._collector._drain import Line, Pool
from tracereel._collector.process import TracedProcess
from tracereel._collector.session import Session
from tracereel._collector.tables import Tables
from tracereel.formats._reel.appender import Appender
from tracereel.formats._reel.layout import Kind
from tracereel.formats._reel.payloads import json_payload

Calibrate = Callable[[], tuple[Line, int]]


class Collector:
    def __init__(
        self,
        session: Session | None,
        appender: Appender,
        calibrate: Calibrate,
        recovering: bool = False,
    ) -> None:
        self.tables = Tables()
        self.processes: dict[str, TracedProcess] = {}
        #: For each thread that never finished: its name, and the sites it was in, outermost first.
        self.last_stacks: list[tuple[str, list[int]]] = []
        self._session = session
        self._appender = appender
        self._calibrate = calibrate
        self._recovering = recovering
        self._known_pools: set[str] = set()

    def adopt_new_pools(self) -> None:
        for name in self._session.pool_names() if self._session else ():
            if name not in self._known_pools:
                self._known_pools.add(name)
                try:
                    self.processes[name] = TracedProcess(name, self._map_pool(name), self.tables)
                except (OSError, ValueError) as error:
                    reason = f"the pool {name} cannot be read: {error}"
                    self.tables.add_loss(None, None, self._calibrate()[1], None, reason)

    def run_round(self, is_last: bool = False) -> None:
        self.adopt_new_pools()
        processes = list(self.processes.values())
        scans = [process.scan(self._recovering) for process in processes]
        # After the scans, so that their events lie between two readings of the clocks.
        line, time_ns = self._calibrate()
        for process, chunks in zip(processes, scans, strict=True):
            process.drain(chunks, line, is_last)
        time_ns = max(time_ns, *(process.latest_ns() for process in processes), 0)
        if is_last:
            for process in processes:
                self._close(process, time_ns)
        self._commit(line, time_ns)

    def finish(self, ending: dict[str, Any]) -> None:
        descriptions = [process.description for process in self.processes.values()]
        self._appender.set_metadata({**next(iter(descriptions), {}), "ending": ending})
        self._appender.finish()

    def pool_of(self, pid: int) -> Pool | None:
        pools = [process.pool for process in self.processes.values()]
        return next((pool for pool in reversed(pools) if pool and pool.pid == pid), None)

    def _map_pool(self, name: str) -> Pool:
        assert self._session
        # Recovery must leave a pool as it was, in case it fails.
        access = mmap.ACCESS_COPY if self._recovering else mmap.ACCESS_WRITE
        with open(self._session.path(name), "r+b") as file:
            return Pool(mmap.mmap(file.fileno(), 0, access=access))

    def _close(self, process: TracedProcess, time_ns: int) -> None:
        for thread in process.threads.values():
            if sites := [zone[0] for zone in thread.stack.zones()]:
                self.last_stacks.append((thread.track["name"], sites))
        process.close(time_ns, bool(self._session and self._session.is_in_use(process.pool_name)))

    def _commit(self, line: Line, time_ns: int) -> None:
        checkpoint: dict[str, Any] = {"time_ns": time_ns, "stacks": [], "spans": [], "pools": {}}
        for process in self.processes.values():
            process.add_to_checkpoint(checkpoint)
        for table, rows in self.tables.take_definitions().items():
            self._appender.define(table, rows)
        chunks = list(self.tables.take_chunks())
        if chunks or checkpoint["pools"] or checkpoint["spans"]:
            # First, so that a cut file never shows a zone both as running and as ended.
            checkpoint |= {"clock": [line.ticks, line.ns, line.slope], "chunks": len(chunks)}
            self._appender.add(json_payload, Kind.CHECKPOINT, checkpoint)
            for chunk in chunks:
                self._appender.add(*chunk)
        for process in self.processes.values():
            if process.pool and (drained := process.take_drained()):
                self._appender.then(functools.partial(process.pool.release, drained))
        self._appender.copy_definitions_if_due()
        self._appender.raise_failure()
