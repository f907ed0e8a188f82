import threading


def step():
    pass


def work():
    for _ in range(10):
        step()


for _ in range(60):
    batch = [threading.Thread(target=work) for _ in range(50)]
    for thread in batch:
        thread.start()
    for thread in batch:
        thread.join()
