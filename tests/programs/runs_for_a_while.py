"""A service that churns threads. Each round is numbered in a message."""

import sys
import threading
import time

from work import steps

import tracereel


def one_round(number):
    tracereel.message(number)
    thread = threading.Thread(target=steps, args=[10], name=f"round {number}")
    thread.start()
    thread.join()
    steps(int(sys.argv[2]))
    time.sleep(0.005)


def serve():
    for number in range(int(sys.argv[1])):
        one_round(number)


serve()
