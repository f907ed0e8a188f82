"""The straggler among the traces that were merged into one."""

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.many import stragglers
from tracereel._analysis.explain.many.contrast import Contrast
from tracereel._analysis.explain.many.peers import peer_groups
from tracereel._analysis.explain.many.profiles import Profile, profiles_of

_MOST_PATHS = 2_000


def find(evidence: Evidence) -> list[Finding]:
    if len(labels := evidence.source.checked_metadata.merged_traces) < 2:
        return []
    owners = evidence.merged_trace_of
    # One more owner takes the tracks of no trace.
    profiles = profiles_of(evidence, [*labels, ""], owners, _MOST_PATHS)[:-1]
    for number, profile in enumerate(profiles):
        # The slowest call of a function may be another trace's.
        profile.slowest[owners[profile.slowest[:, 0]] != number] = -1

    def command_of(slow: Profile, usual: Profile, contrast: Contrast) -> str:
        tracks = np.flatnonzero(owners == profiles.index(slow)).tolist()
        if any(evidence.tracks[track]["tid"] is None for track in tracks):
            # `--thread` could only take their names, which the other traces' threads have too.
            return evidence.commands.self_times(f"track in ({', '.join(map(str, tracks))})")
        threads = list(dict.fromkeys(map(evidence.thread_option, tracks)))
        return evidence.commands.stats(mine=True, tree=True, thread=threads)

    least_ns = stragglers.LEAST_IN_A_RECORDING_NS if evidence.is_python else 0
    groups = (stragglers.find(peers, least_ns, command_of) for peers in peer_groups(profiles))
    return [straggler.finding for found in groups for straggler in found]
