"""Sampling what each process and each GPU uses, for `--metrics`."""

import time
from collections.abc import Callable
from contextlib import suppress

from tracereel._collector import procfs
from tracereel._collector.process import TracedProcess
from tracereel._collector.samplers.gpus import DeviceMeter, Readings, find_devices
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row, counter_values

# A running process's CPU clock moves at the scheduler's ticks, which would swamp a shorter time.
_SHORTEST_LOAD_NS = 15_000_000
# With more between the readings of the two clocks, the collector has lost its CPU there.
_LONGEST_READING_NS = 2_000_000
_KINDS = dict.fromkeys(("bytes_read", "bytes_written"), "cumulative")


class Metrics:
    def __init__(self, tables: Tables, interval_ns: int, warn: Callable[[str], None]) -> None:
        self._tables = tables
        self._interval_ns = interval_ns
        #: By pool. None for a process that cannot be found.
        self._processes: dict[str, _ProcessMeter | None] = {}
        self._devices = find_devices(tables, warn)
        self.due_ns = 0

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        now_ns = time.monotonic_ns()
        is_due = now_ns >= self.due_ns
        if is_due:
            is_on_time = now_ns < self.due_ns + self._interval_ns
            self.due_ns = (self.due_ns if is_on_time else now_ns) + self._interval_ns
        known, self._processes = self._processes, {}
        for process in processes:
            if process.state.name is not None:  # Else it is still starting.
                name = process.pool_name
                meter = known[name] if name in known else self._meter_for(process)
                self._processes[name] = meter
                if meter and (is_due or is_last or name not in known):
                    self._store(meter)
        if is_due:
            for device in self._devices:
                self._store(device)

    def live_tracks(self) -> list[Row]:
        tracks = [meter.track for meter in self._processes.values() if meter]
        return tracks + [device.track for device in self._devices]

    def _meter_for(self, process: TracedProcess) -> "_ProcessMeter | None":
        ids = process.ids
        if ids and ids.proc_id and ids.pid:
            return _ProcessMeter(process, ids.proc_id, self._tables)
        reason = f"{process.state.name} was not found in its pid namespace, so it has no metrics"
        self._tables.add_loss(reason, process.state.start_ns)
        return None

    def _store(self, meter: "_ProcessMeter | DeviceMeter") -> None:
        sample = {"track": meter.track["id"], "ts_ns": time.monotonic_ns()}
        for name, value, unit in meter.read():
            labels = {"name": name, "unit": unit, "kind": _KINDS.get(name)}
            self._tables.add("counters", **sample, **labels, **counter_values(value))


class _ProcessMeter:
    def __init__(self, process: TracedProcess, proc_id: int, tables: Tables) -> None:
        import psutil  # Here it delays neither the program's launch nor a reading.

        self._psutil = psutil
        name, self._pid, self._proc_id = process.state.name, process.state.pid, proc_id
        self.track = tables.new_track(kind="process", name=name, pid=self._pid, process=name)
        self._process: psutil.Process | None = None
        #: The CPU clock and the wall clock when the load was last read.
        self._earlier: tuple[int, int] | None = None

    def read(self) -> Readings:
        psutil = self._psutil
        readings: Readings = []
        with suppress(psutil.Error, OSError):  # gone, or not ours to look at
            self._process = self._process or psutil.Process(self._proc_id)
            rss = self._process.memory_info().rss
            if rss:  # Else it has exited, and waits to be reaped.
                readings += [("rss", rss, "bytes"), ("threads", self._process.num_threads(), None)]
                readings += self._load()
            if rss and hasattr(self._process, "io_counters"):  # A kernel may not count them.
                io = self._process.io_counters()
                readings.append(("bytes_read", io.read_chars, "bytes"))
                readings.append(("bytes_written", io.write_chars, "bytes"))
        return readings

    def _load(self) -> Readings:
        # psutil's times come in steps of 10 ms.
        wall_ns, cpu_ns = time.monotonic_ns(), procfs.cpu_ns(self._pid)
        if cpu_ns is None or time.monotonic_ns() - wall_ns > _LONGEST_READING_NS:
            return []
        earlier = self._earlier
        if earlier and wall_ns - earlier[1] < _SHORTEST_LOAD_NS:
            return []
        self._earlier = cpu_ns, wall_ns
        if not earlier:
            return []
        return [("cpu", round(100 * (cpu_ns - earlier[0]) / (wall_ns - earlier[1]), 1), "%")]
