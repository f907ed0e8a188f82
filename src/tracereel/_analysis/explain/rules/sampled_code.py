"""Where the time goes in a trace that has samples, and no zones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.samples import counts_of, stacks_of, weighed_samples, weights_of
from tracereel._util.wording import counted, location, shortened

_MOST_NAMED = 3
# An idle service runs now and then too.
_LEAST_SHARE, _LEAST_NS = 0.1, 150 * MS


def find(evidence: Evidence) -> Iterator[Finding]:
    if evidence.numbers["count"].any() or evidence.numbers["unfinished"].any():
        return
    if evidence.partly_sampled:  # The rule for hot code has had these samples.
        return
    sites = evidence.source.table("sites").to_pylist()
    # A stack's sites are lines, and several may be of one function.
    site_counts, site_times = np.zeros((2, len(sites)), np.int64)
    for innermost, row_counts, weights_ns in _running(evidence, len(sites)):
        np.add.at(site_counts, innermost, row_counts)
        np.add.at(site_times, innermost, weights_ns)
    least_ns = max(_LEAST_NS, _LEAST_SHARE * (evidence.end_ns - evidence.start_ns))
    if not site_times.any() or (evidence.is_recording and site_times.sum() < least_ns):
        return
    total = int(site_counts.sum())
    places, shares = {}, Counter[str]()
    for site in np.argsort(site_times, kind="stable")[-np.count_nonzero(site_times) :].tolist():
        shares[sites[site]["name"] or ""] += int(site_times[site])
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
    yield Finding("hot_code", name, amount, lines, command, *places[name])


def _running(evidence: Evidence, site_count: int) -> Iterator[tuple[NumpyArray, ...]]:
    """For each batch: the innermost sites, the counts and the weights of the rows that ran."""
    for batch in weighed_samples(evidence.source):
        stacks = stacks_of(batch).among(site_count)
        is_wanted = (stacks.depths > 0) & ~to_numpy(batch["waiting"], False).astype(bool)
        innermost = stacks.sites[stacks.offsets[:-1][is_wanted]]
        yield innermost, counts_of(batch)[is_wanted], weights_of(batch)[is_wanted]
