import threading

THREADS = 700
barrier = threading.Barrier(THREADS)


def step():
    pass


def work():
    step()
    barrier.wait()
    step()


threading.stack_size(256 << 10)
for _ in range(THREADS):
    threading.Thread(target=work).start()
