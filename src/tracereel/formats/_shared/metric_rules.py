"""How the samples of a counter add up. The rules are oneprof's, and serve every format."""

from collections.abc import Iterable, Sequence

from tracereel._model.rows import Row
from tracereel._model.series import Metric

#: How samples make one value. Each sample of a LEVEL holds until the next.
SUM, LEVEL, MEAN, FIRST, ZERO = range(5)
#: The counter by which the others are weighted in a mean.
WEIGHT = "GpuCoreClocks"
# A metric whose name contains one of these has that rule, whatever its kind.
_BY_NAME = {"GpuTime": SUM, "AvgGpuCoreFrequencyMHz": MEAN, "ReportReason": FIRST}

_BY_KIND = {
    **dict.fromkeys(("duration", "ratio"), MEAN),
    **dict.fromkeys(("event", "throughput"), SUM),
    **dict.fromkeys(("timestamp", "raw"), FIRST),
    **dict.fromkeys(("flag", "event_with_range"), ZERO),
}


def rule_of(metric: Metric) -> int:
    named = (rule for word, rule in _BY_NAME.items() if word in metric.name)
    return next(named, _BY_KIND.get(metric.kind or "", LEVEL))


def weight_column(metrics: Sequence[Metric]) -> int | None:
    return next((number for number, metric in enumerate(metrics) if metric.name == WEIGHT), None)


def counter_tracks_seen(tracks: Sequence[Row], track: int, candidates: Iterable[int]) -> list[int]:
    """The candidates whose counters apply to the zones of `track`.

    A GPU's zones get only that track's counters. Others get all but those of other processes.
    """

    def is_seen(other: int) -> bool:
        if other == track or not 0 <= other < len(tracks):
            return True
        pids = {tracks[track]["pid"], tracks[other]["pid"]} - {None}
        return tracks[track]["kind"] != "gpu" and len(pids) < 2

    return list(filter(is_seen, candidates))
