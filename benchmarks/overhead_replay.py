"""tracereel's command, with a budget whose choice is saved, or is replayed in another run.

Usage: overhead_replay.py save|replay FILE record ...

Under Valgrind every call looks long, so a budget would mute other functions than it really does.
"""

import json
import sys
import time
from pathlib import Path

from tracereel._cli.main import main
from tracereel._collector.budget import Budget
from tracereel._collector.budget.loads import Loads

# A function that is being tried again has been muted within this time, or soon is.
RECENT_SECONDS = 1.5


def sites_of(processes):
    """For each site of each process: the process's table, its number there, and its key."""
    for process in processes:
        if process.pool and process.pool.loads:
            loads, state = Loads(process.pool), process.state
            for number, id_ in list(enumerate(state.sites))[1:]:
                site = state.tables.sites[id_]
                yield loads, number, f"{site.file}:{site.line}:{site.name}"


def save_to(path):
    decide, last_muted = Budget.sample, {}

    def sample(budget, processes, drained_ns, is_last):
        now = time.monotonic()
        sites = sites_of(processes)
        last_muted.update((key, now) for loads, number, key in sites if loads.is_at_limit(number))
        decide(budget, processes, drained_ns, is_last)
        if is_last:
            since = max(last_muted.values(), default=0) - RECENT_SECONDS
            path.write_text(json.dumps([key for key, at in last_muted.items() if at >= since]))

    return sample


def replay_from(path):
    muted = set(json.loads(path.read_text()))

    def sample(budget, processes, drained_ns, is_last):
        for loads, number, key in sites_of(processes):
            if key in muted:
                loads.mute(number)

    return sample


if __name__ == "__main__":
    Budget.sample = {"save": save_to, "replay": replay_from}[sys.argv[1]](Path(sys.argv[2]))
    del sys.argv[1:3]
    main()
