"""Intel oneprof's files. `MetricStorage` and `MetricReader` are public: its raw metric storage."""

import os

from tracereel.formats.oneprof import _names, _report_lines, _result
from tracereel.formats.oneprof._storage import MetricReader, MetricStorage

__all__ = ["MetricReader", "MetricStorage"]


def recognises(path: str, head: bytes) -> bool:
    if os.path.isdir(path):
        return bool(_names.results_in(path))
    is_data = bool(_names.DATA.fullmatch(os.path.basename(path)))
    return is_data or bool(_result.likely_layouts(head)) or _report_lines.is_report(path, head)
