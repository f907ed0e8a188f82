import os

from work import step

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
