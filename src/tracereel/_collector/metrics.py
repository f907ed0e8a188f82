"""Sampling what each process and each NVIDIA device uses, for `--metrics`."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row, counter_values

Readings = list[tuple[str, int | float, str | None]]

# A running process's CPU clock moves at the scheduler's ticks, which would swamp a shorter stretch.
_SHORTEST_LOAD_NS = 15_000_000
_KINDS = dict.fromkeys(("bytes_read", "bytes_written"), "cumulative")


class Metrics:
    def __init__(self, tables: Tables, interval_ns: int, warn: Callable[[str], None]) -> None:
        self._tables = tables
        self._interval_ns = interval_ns
        self._processes: dict[str, _ProcessMeter] = {}
        self._devices = _find_devices(tables, warn)
        self.due_ns = 0

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        now_ns = time.monotonic_ns()
        is_due = now_ns >= self.due_ns
        if is_due:
            is_on_time = now_ns < self.due_ns + self._interval_ns
            self.due_ns = (self.due_ns if is_on_time else now_ns) + self._interval_ns
        known, self._processes = self._processes, {}
        for process in processes:
            if process.name is not None:  # Else it is still starting.
                name = process.pool_name
                self._processes[name] = known.get(name) or _ProcessMeter(process, self._tables)
                if is_due or is_last or name not in known:
                    self._store(self._processes[name])
        for device in self._devices if is_due else ():
            self._store(device)

    def live_tracks(self) -> list[Row]:
        return [meter.track for meter in self._processes.values()] + [
            d.track for d in self._devices
        ]

    def _store(self, meter: "_ProcessMeter | _DeviceMeter") -> None:
        place = {"track": meter.track["id"], "ts_ns": time.monotonic_ns()}
        for name, value, unit in meter.read():
            labels = {"name": name, "unit": unit, "kind": _KINDS.get(name)}
            self._tables.add("counters", **place, **labels, **counter_values(value))


class _ProcessMeter:
    def __init__(self, process: TracedProcess, tables: Tables) -> None:
        import psutil  # Here it delays neither the program's launch nor a reading.

        self._psutil: Any = psutil
        name, self._pid = process.name, process.pid
        self.track = tables.new_track(kind="process", name=name, pid=self._pid, process=name)
        self._process: Any = None
        self._earlier: tuple[int, int] | None = None

    def read(self) -> Readings:
        psutil = self._psutil
        readings: Readings = []
        with suppress(psutil.Error, OSError, AttributeError):  # gone, or not ours to look at
            self._process = self._process or psutil.Process(self._pid)
            rss = self._process.memory_info().rss
            if rss:  # Else it has exited, and waits to be reaped.
                readings += [("rss", rss, "bytes"), ("threads", self._process.num_threads(), None)]
                readings += self._load()
                io = self._process.io_counters()
                readings.append(("bytes_read", io.read_chars, "bytes"))
                readings.append(("bytes_written", io.write_chars, "bytes"))
        return readings

    def _load(self) -> Readings:
        # The clock of clock_getcpuclockid(3). psutil's times come in steps of 10 ms.
        cpu_ns, wall_ns = time.clock_gettime_ns(~self._pid << 3 | 2), time.monotonic_ns()
        earlier = self._earlier
        if earlier and wall_ns - earlier[1] < _SHORTEST_LOAD_NS:
            return []
        self._earlier = cpu_ns, wall_ns
        if not earlier:
            return []
        return [("cpu", round(100 * (cpu_ns - earlier[0]) / (wall_ns - earlier[1]), 1), "%")]


class _DeviceMeter:
    def __init__(self, nvml: Any, index: int, tables: Tables) -> None:
        self._nvml = nvml
        self._device = nvml.nvmlDeviceGetHandleByIndex(index)
        name = f"GPU {index}: {nvml.nvmlDeviceGetName(self._device)}"
        self.track = tables.new_track(kind="gpu", name=name)

    def read(self) -> Readings:
        nvml, device = self._nvml, self._device
        readings: Readings = []
        # A device may support only some of these: in MIG mode it reports no load, and its memory
        # only to a privileged user.
        with suppress(nvml.NVMLError):
            readings.append(("gpu_load", nvml.nvmlDeviceGetUtilizationRates(device).gpu, "%"))
        with suppress(nvml.NVMLError):
            readings.append(("gpu_memory", nvml.nvmlDeviceGetMemoryInfo(device).used, "bytes"))
        with suppress(nvml.NVMLError):
            readings.append(("gpu_power", nvml.nvmlDeviceGetPowerUsage(device) / 1000, "W"))
        return readings


def _find_devices(tables: Tables, warn: Callable[[str], None]) -> list[_DeviceMeter]:
    try:
        import pynvml
    except ImportError:
        return []
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        warn(f"no GPU is sampled: {error}; that needs NVIDIA's driver")
        return []
    devices = []
    for index in range(count):
        try:
            devices.append(_DeviceMeter(pynvml, index, tables))
        except pynvml.NVMLError_NoPermission:  # The count has those that a container does not.
            continue
        except pynvml.NVMLError as error:
            warn(f"GPU {index} is not sampled: {error}")
    return devices
