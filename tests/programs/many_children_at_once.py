import os

from work import step

from tracereel._probe import pools

pools.POOL_BYTES = 256 << 10  # Making so many full-sized ones takes seconds.

hold, release = os.pipe()
for _ in range(120):
    if not os.fork():
        os.close(release)
        step()
        os.read(hold, 1)
        os._exit(0)
os.close(release)
for _ in range(120):
    os.wait()
