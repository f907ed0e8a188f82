import sys
import threading

THREADS = 700
barrier = threading.Barrier(THREADS)


def step():
    pass


def work():
    step()
    barrier.wait()
    step()


# Else they all ask for the GIL every 5 ms, which leaves a busy machine's collector no CPU.
sys.setswitchinterval(1)
threading.stack_size(256 << 10)
for _ in range(THREADS):
    threading.Thread(target=work).start()
