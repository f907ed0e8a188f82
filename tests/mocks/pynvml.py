"""Stands in for NVIDIA's bindings: two devices, of which the second reports no load."""

import os
from types import SimpleNamespace


class NVMLError(Exception):
    pass


class NVMLError_NoPermission(NVMLError):
    pass


def nvmlInit():
    if os.environ.get("NO_DRIVER"):
        raise NVMLError("NVML Shared Library Not Found")


def nvmlDeviceGetCount():
    return 2


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetName(device):
    return "Mock"


def nvmlDeviceGetUtilizationRates(device):
    if device:
        raise NVMLError("Not Supported")
    return SimpleNamespace(gpu=40, memory=5)


def nvmlDeviceGetMemoryInfo(device):
    return SimpleNamespace(used=(device + 1) << 30)


def nvmlDeviceGetPowerUsage(device):
    return 71_500
