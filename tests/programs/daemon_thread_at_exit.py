import threading

started = threading.Event()


def step():
    pass


def forever():
    for _ in range(100):
        step()
    started.set()
    while True:
        sum(range(10_000))


threading.Thread(target=forever, name="daemon", daemon=True).start()
started.wait()
