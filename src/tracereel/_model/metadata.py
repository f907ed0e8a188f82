"""A trace's metadata is whatever its file says. This is the one place that checks its entries."""

import re
import shlex
import signal
from typing import Any, NamedTuple, TypeVar

#: A JSON object, as the file has it.
Metadata = dict[str, Any]

_Value = TypeVar("_Value")

# Files without the key `returncode` have it only in `how`, in these words, which cannot change.
_STORED_RETURNCODE = r"exit status (\d{1,3})\b|killed by (?:signal (\d{1,3})|(\w+))"

#: A longer sampling period is damage, and sums of it might overflow.
LONGEST_PERIOD_NS = 3600 * 10**9
#: The most that a recording's sample stands for, unless its interval is longer. After a longer
#: silence, as when the collector was stopped, nobody knows what the threads did.
LONGEST_WEIGHT_NS = 250_000_000


class Ending(NamedTuple):
    """How a recording ended."""

    #: Whether the program shut down in order, as Python also does after a Ctrl-C.
    is_clean: bool
    #: As `subprocess` gives it: negative for death by a signal. None if nobody saw it.
    returncode: int | None
    #: The ending in words, for people.
    how: str

    @property
    def is_abnormal(self) -> bool:
        return not self.is_clean if self.returncode is None else self.returncode != 0


class Crash(NamedTuple):
    """Where a program that Tracy profiled has failed."""

    track: int
    ts_ns: int
    message: str
    stack_id: int | None


class Sampling(NamedTuple):
    """How a recording's stacks were sampled. The counts are None until it has been finished."""

    interval_ns: int | None
    taken: int | None
    #: Reads that were dropped, since the stack changed under them.
    torn: int | None
    #: Moments at which the collector did not get to look.
    missed: int | None
    #: A sentence, if the system denied some or all of it.
    refusal: str | None


class Overhead(NamedTuple):
    """What a recording cost, over its whole run and all its processes."""

    #: An estimate of how much longer the program was busy than it would have been untraced.
    percent: float
    #: The same without the start, in which a budget settles. None if the run was too short.
    settled_percent: float | None
    #: The program's measured CPU time, which has the next three estimates in it.
    busy_ns: int
    calls_ns: int
    marks_ns: int
    context_ns: int
    #: The rest is measured: the waits for the collector, its CPU time, and how long it ran.
    stalls_ns: int
    collector_ns: int
    elapsed_ns: int
    #: How many functions a budget muted at some time.
    muted: int


class CheckedMetadata(NamedTuple):
    """The entries that tracereel acts on. One that is missing or odd is None or empty."""

    #: What to add to a time of the trace to count it from 1970.
    unix_offset_ns: int | None
    #: From when on the trace is complete, if its start was left out on purpose.
    kept_since_ns: int | None
    #: Whether it was recorded with `--keep-slow` or `--keep-of`, or is made from one that was.
    keeps_slow: bool
    #: When a capture of easy_profiler began, and the frequency of its clock.
    begin_ns: int | None
    ticks_per_second: int | None
    #: Whether context switches were recorded.
    switches: bool | None
    #: Counters' types as NumPy spells them, in the order of their columns.
    counter_types: dict[str, str]
    command_line: str
    python: str | None
    hook: str | None
    #: Where the recorded interpreter keeps its libraries.
    library_folders: list[str]
    #: The options of the recording.
    options: dict[str, Any]
    #: The name and version of a CTF trace's tracer.
    tracer: str | None
    app_info: list[str]
    section_names: list[str]
    #: The labels of the traces that were merged into this one.
    merged_traces: list[str]
    #: How many things of each kind the reader passed over.
    skipped: dict[str, int]
    ending: Ending | None
    #: When the program was sent the SIGINT or SIGTERM that it ended after.
    asked_to_end_ns: int | None
    crash: Crash | None
    #: None if no samples were asked for.
    sampling: Sampling | None
    overhead: Overhead | None
    #: That of a Tracy capture.
    sampling_period_ns: int | None
    #: Whether its collector has not finished it: it is running, or it died.
    is_unfinished_recording: bool


def check_metadata(metadata: Metadata) -> CheckedMetadata:
    sections = (s for s in _entry(metadata, "sections", list) or [] if isinstance(s, dict))
    period_ns = _int64(metadata, "sampling_period_ns") or 0
    return CheckedMetadata(
        unix_offset_ns=_int64(metadata, "unix_offset_ns"),
        kept_since_ns=_int64(metadata, "kept_since_ns"),
        keeps_slow=metadata.get("keeps_slow") is True,
        begin_ns=_int64(metadata, "begin_ns"),
        ticks_per_second=_int64(metadata, "ticks_per_second"),
        switches=_entry(metadata, "switches", bool),
        counter_types=_mapping(metadata, "counter_types", str),
        command_line=shlex.join(_texts(metadata, "command")),
        python=_entry(metadata, "python", str),
        hook=_entry(metadata, "hook", str),
        library_folders=_texts(metadata, "library_folders"),
        options=_entry(metadata, "options", dict) or {},
        tracer=_tracer(_entry(metadata, "env", dict) or {}),
        app_info=_texts(metadata, "app_info"),
        section_names=[s["name"] for s in sections if isinstance(s.get("name"), str)],
        merged_traces=_texts(metadata, "traces"),
        skipped=_mapping(metadata, "skipped", int),
        ending=_ending_of(metadata),
        asked_to_end_ns=_int64(metadata, "asked_to_end_ns"),
        crash=_crash(_entry(metadata, "crash", dict) or {}),
        sampling=_sampling(_entry(metadata, "sampling", dict)),
        overhead=_overhead(_entry(metadata, "overhead", dict) or {}),
        sampling_period_ns=period_ns if 0 < period_ns < LONGEST_PERIOD_NS else None,
        is_unfinished_recording="session" in metadata,
    )


def _int64(metadata: Metadata, key: str) -> int | None:
    number = _entry(metadata, key, int)
    return number if number is not None and abs(number) < 2**63 else None


def _mapping(metadata: Metadata, key: str, kind: type[_Value]) -> dict[str, _Value]:
    items = (_entry(metadata, key, dict) or {}).items()
    return {name: value for name, value in items if type(value) is kind}


def _crash(stated: Metadata) -> Crash | None:
    track, ts_ns = _int64(stated, "track"), _int64(stated, "ts_ns")
    if track is None or ts_ns is None:
        return None
    return Crash(track, ts_ns, _entry(stated, "message", str) or "", _int64(stated, "stack_id"))


def _sampling(stated: Metadata | None) -> Sampling | None:
    if stated is None:
        return None
    interval_ns, taken, torn, missed = (_int64(stated, key) for key in Sampling._fields[:4])
    return Sampling(interval_ns, taken, torn, missed, _entry(stated, "refusal", str) or None)


def _overhead(stated: Metadata) -> Overhead | None:
    percent, settled_percent = (_percent(stated, key) for key in Overhead._fields[:2])
    if percent is None:
        return None
    amounts = (max(0, _int64(stated, key) or 0) for key in Overhead._fields[2:])
    return Overhead(percent, settled_percent, *amounts)


def _percent(values: Metadata, key: str) -> float | None:
    number = values.get(key)
    return float(number) if isinstance(number, int | float) and 0 <= number < 2**63 else None


def _tracer(environment: Metadata) -> str | None:
    name, major, minor = (environment.get(f"tracer_{key}") for key in ("name", "major", "minor"))
    return None if None in (name, major, minor) else f"{name} {major}.{minor}"


def _entry(values: Metadata, key: str, kind: type[_Value]) -> _Value | None:
    """The value of a key, if it is of just that type."""
    value = values.get(key)
    return value if type(value) is kind else None


def _texts(values: Metadata, key: str) -> list[str]:
    """The value of a key, if it is a list of texts; else an empty list."""
    items = values.get(key)
    is_texts = isinstance(items, list | tuple) and all(isinstance(item, str) for item in items)
    return list(values[key]) if is_texts else []


def _ending_of(metadata: Metadata) -> Ending | None:
    """None if the trace does not say, as most of other tools' do not."""
    stated = _entry(metadata, "ending", dict)
    if not stated:
        return None
    how, returncode = _entry(stated, "how", str) or "", _entry(stated, "returncode", int)
    if "returncode" not in stated:
        returncode = _stored_returncode(how)
    return Ending(_entry(stated, "clean", bool) is not False, returncode, how)


def _stored_returncode(how: str) -> int | None:
    if not (found := re.match(_STORED_RETURNCODE, how)):
        return None
    status, number, name = found.groups()
    if status or number:
        return int(status) if status else -int(number)
    return -signal.Signals[name] if name in signal.Signals.__members__ else None
