"""Asking NVML what each NVIDIA device uses.

NVIDIA's bindings raise more than their own error class, such as UnicodeDecodeError for a name on
WSL2. So any error in a call of theirs costs only what that call would have given.
"""

from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

from tracereel._collector.tables import Tables

#: The name, value and unit of each counter.
Readings = list[tuple[str, int | float, str | None]]


class DeviceMeter:
    def __init__(self, nvml: ModuleType, index: int, device: object, tables: Tables) -> None:
        self._nvml, self._device = nvml, device
        name = f"GPU {index}"
        with suppress(Exception):
            model = nvml.nvmlDeviceGetName(device)  # Older bindings give bytes.
            name += f": {model.decode() if isinstance(model, bytes) else model}"
        self.track = tables.new_track(kind="gpu", name=name)

    def read(self) -> Readings:
        nvml, device = self._nvml, self._device
        readings: Readings = []
        # A device may support only some of these: in MIG mode it reports no load, and its memory
        # only to a privileged user.
        with suppress(Exception):
            readings.append(("gpu_load", int(nvml.nvmlDeviceGetUtilizationRates(device).gpu), "%"))
        with suppress(Exception):
            readings.append(("gpu_memory", int(nvml.nvmlDeviceGetMemoryInfo(device).used), "bytes"))
        with suppress(Exception):
            readings.append(("gpu_power", nvml.nvmlDeviceGetPowerUsage(device) / 1000, "W"))
        return readings


def find_devices(tables: Tables, warn: Callable[[str], None]) -> list[DeviceMeter]:
    try:
        import pynvml

        pynvml.nvmlInit()
        indexes = range(pynvml.nvmlDeviceGetCount())
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "pynvml"):
            warn(f"no GPU is sampled: {error}; that needs NVIDIA's driver")
        return []
    devices = []
    for index in indexes:
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
        except Exception as error:
            # The count has those that a container does not.
            if not isinstance(error, getattr(pynvml, "NVMLError_NoPermission", ())):
                warn(f"GPU {index} is not sampled: {error}")
        else:
            devices.append(DeviceMeter(pynvml, index, device, tables))
    return devices
