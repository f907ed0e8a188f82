"""Makes the collector count its progress for `pace`."""

import os
import time

# On any busy machine, a look is a time slice or two late.
VERY_LATE_NS = 25_000_000


def count_progress():
    import pace

    from tracereel._collector.samplers.native.resolver import Resolver
    from tracereel._collector.samplers.stacks import ticker

    class Beat(ticker.Beat):
        def __init__(self, interval_ns, *others):
            super().__init__(interval_ns, *others)
            self.interval_ns, self.has_looked = interval_ns, False

        def start(self):
            super().start()
            self.woke_ns = time.monotonic_ns()

        def wait(self):
            """Lateness is by the clock, so that a wrong weight cannot excuse itself."""
            pace.looks[0] += self.has_looked
            weight = super().wait()
            before_ns, self.woke_ns = self.woke_ns, time.monotonic_ns()
            late_ns = self.woke_ns - before_ns - self.least_step * self.interval_ns
            if late_ns > VERY_LATE_NS:
                pace.late_ns[0] += late_ns
            self.has_looked = bool(weight)
            return weight

    def add(resolver, job, size, inner=Resolver.add):
        def counted_job():
            try:
                job()
            finally:
                pace.named[0] += 1

        pace.copied[0] += 1
        inner(resolver, counted_job, size)

    ticker.Beat, Resolver.add = Beat, add


if "TRACEREEL_SESSION" not in os.environ:
    count_progress()
