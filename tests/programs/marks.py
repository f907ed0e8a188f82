import threading
import time

import tracereel


@tracereel.zone
def bare():
    pass


@tracereel.zone("named", color="#102030", category="io")
def decorated(number):
    return number + 1


def unmarked():
    pass


tracereel.set_thread_name("boss")
with tracereel.zone("load", color=0xFF0000, category="disk", file="load.c", line=7) as zone:
    zone.text("users.csv")
    zone.text("orders.csv")
    zone.value(42)
    bare()
    assert decorated(1) == 2
    time.sleep(0.02)

first = tracereel.begin("first")
tracereel.begin("second")
tracereel.end(first)
tracereel.end()
handed_over = tracereel.begin("handed over", text="job 1")
other = threading.Thread(target=tracereel.end, args=(handed_over,))
other.start()
other.join()

tracereel.counter("queue", 3)
tracereel.counter("bytes", 2**63 + 1, unit="B")
tracereel.counter("load", 0.5)
tracereel.message("warm")
tracereel.message("x" * 100_000, level="error")
for _ in range(3):
    tracereel.frame()

with tracereel.zone("around the pause"):
    unmarked()
    tracereel.pause()
    unmarked()
    bare()
    tracereel.message("unheard")
tracereel.resume()
unmarked()
