"""What `record --args` noted of the calls in a slow episode."""

import numpy as np

from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.stretches import stretch_of
from tracereel._model.columns import to_numpy, zone_columns
from tracereel._util.wording import shortened


def arguments_line(evidence: Evidence, slow: Episode, path: list[int]) -> list[str]:
    """The arguments of the longest call on the path that has some."""
    if not evidence.source.checked_metadata.options.get("args"):
        return []
    found = []
    for batch in evidence.source.batches("zones", (slow.start_ns, slow.end_ns + 1)):
        zones = zone_columns(batch)
        keys = evidence.functions.key_of_site[zones.site]
        rows = np.flatnonzero(to_numpy(batch["args"].is_valid()) & np.isin(keys, path))
        rows = rows[stretch_of(slow.stretches, zones.track[rows], zones.start_ns[rows]) >= 0]
        if len(rows):
            row = int(rows[zones.dur_ns[rows].argmax()])
            found.append((int(zones.dur_ns[row]), int(keys[row]), batch["args"][row].as_py()))
    return [
        f"{evidence.functions.name(key)} had the arguments {shortened(arguments)}."
        for _, key, arguments in sorted(found)[-1:]
    ]
