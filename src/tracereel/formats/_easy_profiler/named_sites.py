"""Names that blocks got at run time, as sites.

easy_profiler shows a block under such a name, and its descriptor's is only `FILE:LINE`, or empty.
"""

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_arrow, to_numpy

#: A program may put a number into every name, and each site is an object in every report.
MOST_SITES = 65_536
_SCHEMA = pa.schema([("descriptor", pa.int64()), ("name", pa.string()), ("time", pa.float64())])


class NamedSites:
    """A site for each pair of a descriptor and a name.

    If there are too many pairs, those with the most time get one.
    """

    def __init__(self, first_site: int) -> None:
        self._first_site = first_site
        self._tallies: list[pa.RecordBatch] = []
        self._rows = 0
        #: The site of each descriptor and name, once `choose_sites` has chosen them.
        self.sites: dict[tuple[int, str], int] = {}
        self.has_overflowed = False

    def count(self, descriptors: NumpyArray, names: pa.Array, lengths: NumpyArray) -> None:
        self._tallies.append(_tally_pairs(descriptors, names, lengths)[0])
        self._rows += len(self._tallies[-1])
        if self._rows > 8 * MOST_SITES:
            self._keep_longest(2 * MOST_SITES)

    def choose_sites(self) -> None:
        if self._tallies:
            self._keep_longest(MOST_SITES)
            pairs = sorted(_pairs(self._tallies.pop()))
            self.sites = {pair: site for site, pair in enumerate(pairs, self._first_site)}

    def sites_of(self, descriptors: NumpyArray, names: pa.Array) -> NumpyArray:
        """Each block's site. One whose name got no site has its descriptor's."""
        distinct, positions = _tally_pairs(descriptors, names, None)
        return np.array([self.sites.get(pair, pair[0]) for pair in _pairs(distinct)])[positions]

    def _keep_longest(self, most: int) -> None:
        descriptors, names, times = pa.concat_batches(self._tallies).columns
        tally, _ = _tally_pairs(to_numpy(descriptors), names, to_numpy(times))
        if len(tally) > most:
            self.has_overflowed = True
            tally = tally.take(to_arrow(np.argsort(-to_numpy(tally["time"]), kind="stable")[:most]))
        self._tallies, self._rows = [tally], len(tally)


def _tally_pairs(
    descriptors: NumpyArray, names: pa.Array, times: NumpyArray | None
) -> tuple[pa.RecordBatch, NumpyArray]:
    """A row for each distinct pair, and the row that each block belongs to."""
    encoded = names.dictionary_encode()
    pairs = to_arrow(descriptors << 32 | to_numpy(encoded.indices)).dictionary_encode()
    keys, positions = to_numpy(pairs.dictionary), to_numpy(pairs.indices)
    columns = [
        to_arrow(keys >> 32),
        encoded.dictionary.take(to_arrow(keys % 2**32)),
        to_arrow(np.bincount(positions, times).astype(np.float64)),
    ]
    return pa.record_batch(columns, schema=_SCHEMA), positions


def _pairs(tally: pa.RecordBatch) -> list[tuple[int, str]]:
    return list(zip(tally["descriptor"].to_pylist(), tally["name"].to_pylist(), strict=True))
