import sys
import threading

from work import steps


def down(depth):
    return depth and down(depth - 1)


sys.setrecursionlimit(20_000)
sys.setswitchinterval(0.0005)
busy = threading.Thread(target=steps, args=[1_000_000])
busy.start()
while busy.is_alive():
    down(9000)
