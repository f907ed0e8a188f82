"""The child waits for the file `go`, takes more steps than a pool holds, and writes `done`."""

import os
import time

from work import steps

reader, writer = os.pipe()
if os.fork():
    os.read(reader, 1)
else:
    errors = os.open("errors", os.O_WRONLY | os.O_CREAT)
    os.dup2(errors, 1)
    os.dup2(errors, 2)
    steps(100)
    os.write(writer, b"x")
    deadline = time.monotonic() + 60
    while not os.path.exists("go") and time.monotonic() < deadline:
        time.sleep(0.02)
    steps(1_000_000)
    os.mkdir("done")
