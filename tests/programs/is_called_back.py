"""Is called 1,000 times by a thread of `calls_back.so`, with a new thread state each time."""

import ctypes

ballast = []


def leaf():
    # Takes up the memory of freed states, so that the next has another address.
    ballast.extend(map(bytearray, range(256, 1200, 32)))


def callback():
    leaf()
    leaf()


library = ctypes.CDLL("./calls_back.so")
assert library.call_back_from_a_thread(ctypes.CFUNCTYPE(None)(callback)), "dlerror() was cleared"
