"""Telling the lines of oneprof's tables and unitrace's timeline from the rest of a console."""

import os
import re

# Only the first possible start is tried, or a long line could take quadratic time.
HEADER = re.compile(r"(?>.*?(Kernel,)?SubDeviceId,)(.+),$")
COMMAND = re.compile(
    r'(?>.*?Thread (\d{1,18}) Device (\w+) : ")(.*)" \[ns\] (\d{1,18}) \(append\) (\d{1,18})'
    r" \(submit\) (\d{1,18}) \(start\) (\d{1,18}) \(end\)",
    re.ASCII,
)
SUMMARY = "=== Device Timing Summary ==="
_SIGNS_OF_A_REPORT = re.compile(
    rb"SubDeviceId,\w[^\r\n]{0,9999},\s|\(submit\) \d+ \(start\) \d+ \(end\)|" + SUMMARY.encode()
)
# The program's own output may come first.
_SEARCHED_BYTES = 64 << 20


def is_report(path: str, head: bytes) -> bool:
    if b"\0" in head:
        return False
    with open(path, "rb") as file:
        text = file.read(min(os.path.getsize(path), _SEARCHED_BYTES))
    return bool(_SIGNS_OF_A_REPORT.search(text + b"\n"))
