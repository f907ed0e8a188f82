"""Whether a slow call or frame of a program that is not Python is worth a finding.

Such zones last from nanoseconds to seconds, so no fixed time will do. And many have no usual
length at all: a compiler's zone for a function takes as long as the function is large.
"""

import numpy as np

from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS
from tracereel._analysis.explain.subjects import Subject
from tracereel._model.columns import NumpyArray

_SHARE_OF_THE_TRACE, _SHARE_OF_THE_WORK = 0.03, 0.05
_ALWAYS_NS = 50 * MS
_FEWEST_REGULAR = 10


def stands_out(evidence: Evidence, subject: Subject, slow: Episode) -> bool:
    extra_ns = slow.dur_ns - subject.median_ns
    if subject.key is None:
        if subject.lengths is None or not _alternate(subject.lengths.values):
            return True
        return bool(slow.dur_ns >= 1.5 * np.quantile(subject.lengths.values, 0.7))
    if extra_ns >= min(_ALWAYS_NS, _SHARE_OF_THE_TRACE * (evidence.end_ns - evidence.start_ns)):
        return True
    lengths = [call.dur_ns for call in evidence.sampled(subject.key)]
    is_regular = np.quantile(lengths, 0.8) <= 2 * subject.median_ns
    is_regular &= len(lengths) >= _FEWEST_REGULAR
    matters = evidence.numbers["total_ns"][subject.key] >= _SHARE_OF_THE_WORK * evidence.busy_ns
    return bool(is_regular and (matters or extra_ns >= max(MS, 20 * subject.median_ns)))


def _alternate(lengths: NumpyArray) -> bool:
    """With two marks in each turn of a loop, every other frame is long."""
    steps = np.diff(np.log(np.maximum(lengths, 1)))
    return bool(np.mean(np.abs(steps) > np.log(1.5)) > 0.6)
