"""Records itself, becomes `nobody`, forks, and takes a snapshot. It must start as root."""

import os

from work import steps

import tracereel

tracereel.start("whole.reel")
steps(1)
os.setgid(65534)
os.setuid(65534)
if not os.fork():
    steps(20)
    os._exit(0)
os.wait()
tracereel.snapshot("copy.reel")
steps(300)
print(os.path.getsize(tracereel.stop()))
