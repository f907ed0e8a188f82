"""What oneprof calls its files."""

import os
import re

METRIC_LIST = "metric-list.txt"
DATA = re.compile(r"data\.[0-9]+(\.[0-9]+)?\.(bin|raw|query)")
_RESULT = re.compile(r"result\.[0-9]+\.bin")


def results_in(folder: str) -> list[str]:
    return sorted(filter(_RESULT.fullmatch, os.listdir(folder)))


def find_metric_list(folder: str, given: str | None) -> str | None:
    """The list that was given, or else the one in the data's folder, if there is one."""
    beside = os.path.join(folder, METRIC_LIST)
    return beside if given is None and os.path.exists(beside) else given


def data_paths(folder: str, count: int, pid: int, extension: str) -> list[str]:
    """The data file of each sub-device. A count of 0 gives one file, with no index."""
    indexes = [f".{index}" for index in range(count)] or [""]
    return [os.path.join(folder, f"data.{pid}{index}.{extension}") for index in indexes]
