import glob
import os
import time

from work import steps

for _ in range(150):
    # A fast machine could start all of them within one round of the collector.
    while len(glob.glob("*.pool", root_dir=os.environ["TRACEREEL_SESSION"])) > 25:
        time.sleep(0.02)
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        steps(10)
        os._exit(0)
