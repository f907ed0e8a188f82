"""A recording's options, as the command and `tracereel.record` take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracereel._collector.patterns import compile_patterns
from tracereel._errors import UsageError
from tracereel._util.units import parse_duration, parse_size

_NO_DEPTH_LIMIT = 2**31 - 1
_SHORTEST_INTERVAL_NS = 1_000_000


class Window(NamedTuple):
    """What `--last` keeps. One of the two is set."""

    ns: int | None = None
    size: int | None = None


class Options(NamedTuple):
    manual: bool = False
    compression: str = "zstd"
    streams: int | None = None
    hook: str = "auto"
    children: bool = True
    tasks: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    max_depth: int | None = None
    min_duration: str | int | None = None
    c_calls: bool = False
    gc: bool = False
    logging: bool = False
    switches: bool = False
    metrics: bool = False
    metrics_interval: str | int | None = None
    last: str | None = None
    on_full: str = "wait"
    listen: str | int | None = None

    def for_probe(self, use_cycles: bool) -> dict[str, Any]:
        """What `_probe/attachment.py` reads. `native` holds keywords of `_native.attach`."""
        if self.hook not in ("auto", "profile"):
            raise UsageError(f"there is no hook {self.hook!r}; choose auto or profile")
        if self.on_full not in ("wait", "drop"):
            raise UsageError(f"--on-full is wait or drop, not {self.on_full!r}")
        depth = _NO_DEPTH_LIMIT if self.max_depth is None else self.max_depth
        if not isinstance(depth, int) or depth < 1:
            raise UsageError(f"the greatest depth must be a number from 1 up, not {depth!r}")
        return {
            "children": bool(self.children),
            "hook": "none" if self.manual and not self.tasks else self.hook,
            "gc": bool(self.gc),
            "logging": bool(self.logging),
            "native": {
                "is_listening": self.listen is not None,
                "use_cycles": use_cycles,
                "wait_when_full": self.on_full == "wait",
                "tracing_calls": not self.manual,
                "c_calls": bool(self.c_calls) and not self.manual,
                "tasks": bool(self.tasks),
                "max_depth": min(depth, _NO_DEPTH_LIMIT),
                "include": compile_patterns(self.include),
                "exclude": compile_patterns(self.exclude),
            },
        }

    def changed(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        defaults = self._field_defaults
        return {k: v for k, v in self._asdict().items() if v != defaults[k] and v not in (None, [])}

    def shortest_ns(self) -> int:
        return min(parse_duration(self.min_duration or 0), 2**62)

    def metrics_interval_ns(self) -> int | None:
        if self.metrics_interval is None:
            return 100_000_000 if self.metrics else None
        interval_ns = parse_duration(self.metrics_interval)
        if interval_ns < _SHORTEST_INTERVAL_NS:
            raise UsageError(f"metrics need an interval of 1ms or more, not {interval_ns}ns")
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
