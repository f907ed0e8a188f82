"""The flame graphs of samples."""

import numpy as np
import pyarrow as pa

from tracereel._columnar.keys import FunctionKeys
from tracereel._columnar.sampled_calls import sampled_paths
from tracereel._model.columns import appended
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._util.wording import location
from tracereel._viewer import flames
from tracereel._viewer.outline import cut


class SampledFlameGraphs:
    """The sampled paths, worked out once, and then cut to any number of boxes."""

    def __init__(self, source: Source) -> None:
        self._keys = FunctionKeys("site")
        self._paths = sampled_paths([source], self._keys)

    def widest(self, most: int, with_waits: bool) -> Row:
        """Both graphs. A box has its parent, function, width, self time and time in waits."""
        parents, keys, _, _, total, self_, waits = self._paths.T
        own_waits = appended(waits, 0)
        np.subtract.at(own_waits, parents, waits)
        own_waits = own_waits[:-1]
        if not with_waits:
            total, self_ = total - waits, self_ - own_waits
            waits = own_waits = np.zeros_like(waits)
        with_time = min(most, int(np.count_nonzero(total)))
        down = flames.top_down(parents, keys, np.column_stack([total, self_, waits]), with_time)
        numbers = np.column_stack([self_, self_, own_waits])
        up = flames.bottom_up(parents, keys, numbers, most)
        used = np.union1d(down[:, 1], up[:, 1])
        rows = dict(zip(used.tolist(), pa.table(self._keys.columns(used)).to_pylist(), strict=True))
        return {
            "down": down.tolist(),
            "up": up.tolist(),
            "sites": {key: (cut(row["name"]), None) for key, row in rows.items()},
            "places": {key: cut(location(row["file"], row["line"])) for key, row in rows.items()},
        }
