"""What `oneprof --metric-list` prints: the names, units, types and kinds of a group's columns."""

import re
from collections.abc import Sequence

from tracereel._errors import FormatError
from tracereel._model.series import Metric
from tracereel._util.files import file_errors

#: The types of values as the list and as NumPy spell them, in the order of a cell's tags.
TYPES = {"UINT32": "u4", "UINT64": "u8", "FLOAT32": "f4", "FLOAT64": "f8", "BOOL8": "u1"}
TIME = "QueryBeginTime"
_METRIC = re.compile(r"(?=.*\]$)Metric (\d{1,9}): (?>(.+?) \().*\) \[(\w+), (\w+), (.*)\]")
_LABEL = re.compile(r"(.*?)(?:\[([^\[\]]*)\])?", re.DOTALL)


def split_label(label: str) -> tuple[str, str | None]:
    """The name and the unit of `NAME[UNIT]`."""
    found = _LABEL.fullmatch(label)
    assert found
    return found[1], found[2]


def time_column(names: Sequence[str]) -> int | None:
    return next((index for index, name in enumerate(names) if name.startswith(TIME)), None)


def read_groups(path: str) -> dict[str, list[Metric]]:
    groups: dict[str, dict[int, Metric]] = {}
    with file_errors(path, "read"), open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if found := _METRIC.fullmatch(line.strip()):
                index, label, spelled, kind, group = found.groups()
                if spelled not in TYPES:
                    raise FormatError(f"{path}: line {number}: there is no value type {spelled}")
                metric = Metric(*split_label(label), kind.lower(), TYPES[spelled])
                groups.setdefault(group, {}).setdefault(int(index), metric)
    if not groups:
        raise FormatError(f"{path}: not what `oneprof --metric-list` prints, as plain UTF-8 text")
    for group, metrics in groups.items():
        if missing := set(range(len(metrics))) - metrics.keys():
            raise FormatError(f"{path}: the line of metric {min(missing)} of {group} is missing")
    return {group: [metrics[n] for n in sorted(metrics)] for group, metrics in groups.items()}


def read_group(path: str, group: str) -> list[Metric]:
    groups = read_groups(path)
    if group not in groups:
        raise FormatError(f"{path}: it lacks the run's group, {group}; it has {', '.join(groups)}")
    if time_column([metric.name for metric in groups[group]]) is None:
        raise FormatError(f"{path}: it does not fit the data: {group} has no {TIME}")
    return groups[group]


def format_group(group: str, metrics: Sequence[Metric]) -> str:
    spellings = {code: spelled for spelled, code in TYPES.items()}
    lines = [f"Group 0: {group} (Written by tracereel.)"]
    for index, (name, unit, kind, code) in enumerate(metrics):
        label = _escape(name) + (f"[{_escape(unit)}]" if unit else "")
        facts = f"{spellings[code]}, {(kind or '').upper()}, {group}"
        lines.append(f"\tMetric {index}: {label} (No description.) [{facts}]")
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    """The text without what would end a name or a line."""
    text = " ".join(text.replace("[", "(").replace("]", ")").split())
    return text.replace(" (", "_(") or "_"
