"""Where the time goes in a trace that has samples, and no zones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.samples import counts_of, stacks_of, weights_of
from tracereel._util.wording import counted, location, shortened

_MOST_NAMED = 3


def find(evidence: Evidence) -> Iterator[Finding]:
    if evidence.numbers["count"].any() or evidence.numbers["unfinished"].any():
        return
    sites = evidence.source.table("sites").to_pylist()
    # A stack's sites are lines, and several may be of one function.
    site_counts, site_times = np.zeros((2, len(sites)), np.int64)
    for innermost, row_counts, weights_ns in _running(evidence, len(sites)):
        np.add.at(site_counts, innermost, row_counts)
        np.add.at(site_times, innermost, weights_ns)
    if not (total := int(site_counts.sum())):
        return
    # Where no time is known, as with one sample of each thread, each counts the same.
    amounts = site_times if site_times.any() else site_counts
    places, shares = {}, Counter[str]()
    for site in np.argsort(amounts, kind="stable")[-np.count_nonzero(amounts) :].tolist():
        shares[sites[site]["name"] or ""] += int(amounts[site])
        places[sites[site]["name"] or ""] = sites[site]["file"], sites[site]["line"]
    whole = shares.total()

    def label(name: str) -> str:
        where = location(*places[name])
        return f"{shortened(name)} ({where})" if where else shortened(name)

    (name, amount), *others = shares.most_common(_MOST_NAMED)
    lines = [f"{label(name)} was running in {amount / whole:.0%} of {counted(total, 'sample')}."]
    if others:
        lines.append(f"Next: {'; '.join(f'{label(n)}, {a / whole:.0%}' for n, a in others)}.")
    command = evidence.commands.stats(of="samples")
    yield Finding(
        "hot_code", name, amount if site_times.any() else 0, lines, command, *places[name]
    )


def _running(evidence: Evidence, site_count: int) -> Iterator[tuple[NumpyArray, ...]]:
    """For each batch: the innermost sites, the counts and the weights of the rows that ran."""
    for batch in evidence.source.batches("samples"):
        stacks = stacks_of(batch).among(site_count)
        is_wanted = (stacks.depths > 0) & ~to_numpy(batch["waiting"], False).astype(bool)
        weights_ns = weights_of(batch, _usual_gap_ns(batch) if batch["weight_ns"].null_count else 0)
        innermost = stacks.sites[stacks.offsets[:-1][is_wanted]]
        yield innermost, counts_of(batch)[is_wanted], weights_ns[is_wanted]


def _usual_gap_ns(batch: pa.RecordBatch) -> int:
    """Between two samples of a thread."""
    tracks, times = to_numpy(batch["track"], -1), to_numpy(batch["ts_ns"], 0)
    order = np.lexsort((times, tracks))
    gaps = np.diff(times[order])[np.diff(tracks[order]) == 0]
    return int(np.median(gaps)) if len(gaps) else 0
