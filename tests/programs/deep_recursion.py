import sys
import threading


def down(depth):
    return down(depth - 1) + 1 if depth else 0


def after():
    pass


def work():
    print(down(100_000))
    after()


sys.setrecursionlimit(200_000)
work()
threading.stack_size(512 << 10)
threading.Thread(target=work).start()
