"""Where the time goes in a trace that has samples, and no zones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._util.wording import counted, location, shortened

_MOST_NAMED = 3


def find(evidence: Evidence) -> Iterator[Finding]:
    if evidence.numbers["count"].any() or evidence.numbers["unfinished"].any():
        return
    sites = evidence.source.table("sites").to_pylist()
    # A stack's sites are lines, and several may be of one function.
    counts, busy_ns = Counter[str](), 0
    site_counts = np.zeros(len(sites), np.int64)
    for innermost, interval_ns in _innermost_sites(evidence):
        site_counts += np.bincount(innermost, minlength=len(sites))
        busy_ns += interval_ns * len(innermost)
    places = {}
    for site in np.argsort(site_counts, kind="stable")[-np.count_nonzero(site_counts) :].tolist():
        counts[sites[site]["name"] or ""] += int(site_counts[site])
        places[sites[site]["name"] or ""] = sites[site]["file"], sites[site]["line"]
    if not (total := counts.total()):
        return

    def label(name: str) -> str:
        where = location(*places[name])
        return f"{shortened(name)} ({where})" if where else shortened(name)

    (name, count), *others = counts.most_common(_MOST_NAMED)
    lines = [f"{label(name)} was running in {count / total:.0%} of {counted(total, 'sample')}."]
    if others:
        lines.append(f"Next: {'; '.join(f'{label(n)}, {c / total:.0%}' for n, c in others)}.")
    command = evidence.commands.stats(of="samples")
    yield Finding("hot_code", name, busy_ns * count // total, lines, command, *places[name])


def _innermost_sites(evidence: Evidence) -> Iterator[tuple[NumpyArray, int]]:
    """For each batch: those of the samples that ran, and the usual time between two samples."""
    for batch in evidence.source.batches("samples"):
        lengths = to_numpy(batch["stack"].value_lengths(), 0)
        is_wanted = (lengths > 0) & ~to_numpy(batch["waiting"], False).astype(bool)
        innermost = to_numpy(batch["stack"].flatten())[(np.cumsum(lengths) - lengths)[is_wanted]]
        tracks, times = to_numpy(batch["track"], -1), to_numpy(batch["ts_ns"], 0)
        order = np.lexsort((times, tracks))
        gaps = np.diff(times[order])[np.diff(tracks[order]) == 0]
        yield innermost, int(np.median(gaps)) if len(gaps) else 0
