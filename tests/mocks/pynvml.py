"""Stands in for NVIDIA's bindings: device 0 is ordinary, and device 1 is in MIG mode.

With BAD_DEVICES set, two come before them: one that is not ours, and one that has failed.
NOT_UTF8 names a function that fails as nvmlDeviceGetName does on WSL2.
"""

import os
from types import SimpleNamespace

BAD = 2 if os.environ.get("BAD_DEVICES") else 0


class NVMLError(Exception):
    pass


class NVMLError_NoPermission(NVMLError):
    pass


def nvmlInit():
    if os.environ.get("NO_DRIVER"):
        raise NVMLError("NVML Shared Library Not Found")


def nvmlDeviceGetCount():
    return BAD + 2


def nvmlDeviceGetHandleByIndex(index):
    if index < BAD:
        raise (
            NVMLError("GPU is lost")
            if index
            else NVMLError_NoPermission("Insufficient Permissions")
        )
    return index - BAD


def nvmlDeviceGetName(device):
    return "Mock"


def nvmlDeviceGetUtilizationRates(device):
    if device:
        raise NVMLError("Not Supported")
    return SimpleNamespace(gpu=40, memory=5)


def nvmlDeviceGetMemoryInfo(device):
    if device:
        raise NVMLError_NoPermission("Insufficient Permissions")
    return SimpleNamespace(used=1 << 30)


def nvmlDeviceGetPowerUsage(device):
    return 71_500


if "NOT_UTF8" in os.environ:
    globals()[os.environ["NOT_UTF8"]] = lambda *arguments: b"\xf8".decode()
