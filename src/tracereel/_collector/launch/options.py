"""What a recording's options mean to the collector. `_probe/options.py` declares them."""

import math
from typing import Any

from tracereel._collector.arguments import compile_function_patterns
from tracereel._collector.context.libraries import watches_for_probe
from tracereel._collector.retention import Window
from tracereel._errors import UsageError
from tracereel._probe.options import OPTIONS, RecordOptions
from tracereel._util.patterns import compile_patterns
from tracereel._util.text import pattern_texts
from tracereel._util.units import parse_duration, parse_size

_NO_DEPTH_LIMIT = 2**31 - 1
_DEFAULT_INTERVAL_NS = 100_000_000
_SHORTEST_INTERVAL_NS = 1_000_000
_DEFAULT_SAMPLE_INTERVAL_NS = 10_000_000
_SAMPLE_INTERVALS_NS = range(100_000, 60_000_000_000 + 1)


class Options(RecordOptions):
    """Each method raises UsageError if the options that it reads are bad."""

    #: For room in the pool. After that, the collector counts as stalled, and events are dropped.
    longest_wait_ns = 5_000_000_000

    def for_probe(self, use_cycles: bool) -> dict[str, Any]:
        """What `_probe/attachment.py` reads: all options, and the keywords of `_native.attach`."""
        self._check_choices()
        depth = _NO_DEPTH_LIMIT if self.max_depth is None else self.max_depth
        if not isinstance(depth, int) or depth < 1:
            raise UsageError(f"the greatest depth must be a number from 1 up, not {depth!r}")
        return self.keywords() | {
            "hook": "none" if self.manual and not self.tasks else self.hook,
            "samples": self.sample_interval_ns() is not None,
            "watches": watches_for_probe() if self.context and not self.manual else (),
            "attach": {
                "is_listening": self.listen is not None,
                "use_cycles": use_cycles,
                "longest_wait_ns": self.longest_wait_ns if self.on_full == "wait" else 0,
                "tracing_calls": not self.manual,
                "c_calls": self.c_calls and not self.manual,
                "tasks": self.tasks,
                "has_budget": self.budget_share() is not None and not self.manual,
                "max_depth": min(depth, _NO_DEPTH_LIMIT),
                "include": compile_patterns(pattern_texts(self.include)),
                "exclude": compile_patterns(pattern_texts(self.exclude)),
                "args": compile_function_patterns(pattern_texts(self.args)),
            },
        }

    def changed(self) -> dict[str, object]:
        """Those that differ from their defaults, for the file's metadata."""
        return {
            name: value
            for name, value in self.keywords().items()
            if value not in (OPTIONS[name].default, None, [])
        }

    def budget_share(self) -> float | None:
        """How much slower the program may get: 0.03 for `--budget 3`. None if there is no limit."""
        if self.budget is None:
            return None
        try:
            percent = float(str(self.budget).removesuffix("%"))
        except ValueError:
            percent = math.nan
        if not 0 < percent < math.inf:
            raise UsageError(f"a budget is a percentage above 0, such as 3, not {self.budget!r}")
        if self.c_calls or self.hook == "profile":
            flag = "--c-calls" if self.c_calls else "--hook profile"
            raise UsageError(f"{flag} slows every call, so --budget cannot be kept; leave one out")
        return percent / 100

    def slow_ns(self) -> int | None:
        """From which length on a request or call is kept in detail. None if everything is."""
        names = pattern_texts(self.keep_of)
        if self.keep_slow is None and not names:
            return None
        flag = "--keep-of" if names else "--keep-slow"
        if not all(name.strip() for name in names):
            raise UsageError("--keep-of takes the name of a function or a zone, not an empty text")
        if self.listen is not None:
            raise UsageError(f"a capture has every call, so {flag} cannot go with --listen")
        if not names and (self.manual or not self.context):
            hiding = "--manual" if self.manual else "--no-context"
            raise UsageError(
                f"{hiding} records no requests, so --keep-slow would keep nothing;"
                " name a function or a zone with --keep-of"
            )
        return min(parse_duration(0 if self.keep_slow is None else self.keep_slow), 2**62)

    def shortest_ns(self) -> int:
        return min(parse_duration(self.min_duration or 0), 2**62)

    def metrics_interval_ns(self) -> int | None:
        """None if no metrics are wanted."""
        if self.metrics_interval is None:
            return _DEFAULT_INTERVAL_NS if self.metrics else None
        interval_ns = parse_duration(self.metrics_interval)
        if interval_ns < _SHORTEST_INTERVAL_NS:
            raise UsageError(f"metrics need an interval of 1ms or more, not {interval_ns}ns")
        return interval_ns

    def sample_interval_ns(self) -> int | None:
        """None if no samples are wanted. With `manual` they must be asked for."""
        if self.native and not self.samples:
            raise UsageError("--native needs samples; leave out either it or --no-samples")
        if self.sample_interval is None:
            is_wanted = self.native or (self.samples and not self.manual)
            return _DEFAULT_SAMPLE_INTERVAL_NS if is_wanted else None
        if not self.samples:
            raise UsageError("--no-samples and --sample-interval contradict each other; choose one")
        interval_ns = parse_duration(self.sample_interval)
        if interval_ns not in _SAMPLE_INTERVALS_NS:
            raise UsageError(
                f"samples need an interval from 100us to 60s, such as 1ms, not {interval_ns}ns"
            )
        return interval_ns

    def window(self) -> Window | None:
        if self.last is None:
            return None
        try:
            size = parse_size(str(self.last))
            window = Window(size=size) if size else Window(ns=parse_duration(str(self.last)))
        except UsageError:
            window = Window()
        if not any(window):
            raise UsageError(f"cannot keep the last {self.last!r}; write it as 30s or as 100MB")
        return window

    def _check_choices(self) -> None:
        for name, value in self.keywords().items():
            option = OPTIONS[name]
            if option.choices and value not in option.choices:
                choices = " or ".join(option.choices)
                text = option.refusal.format(flag=option.flag, choices=choices, value=value)
                raise UsageError(text)
