import sys
import threading

import tracereel

ready, go = threading.Barrier(4), threading.Event()


def step():
    pass


def work(count):
    ready.wait()
    go.wait()
    for _ in range(count):
        step()


early = [threading.Thread(target=work, args=(1000 * n,), name=f"early {n}") for n in (1, 2, 3)]
for thread in early:
    thread.start()
ready.wait()
with tracereel.record("run.reel", hook=sys.argv[1]):
    late = threading.Thread(target=lambda: [step() for _ in range(500)], name="late")
    late.start()
    go.set()
    for thread in (*early, late):
        thread.join()
