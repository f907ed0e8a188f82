"""Runs the functions that its arguments name. Each says how much it keeps."""

import _ctypes
import ctypes
import os
import signal
import sys
import threading
import tracemalloc

import tracereel

MB = 10**6
KEPT = []
_HEADER = sys.getsizeof(b"")


def block(size):
    KEPT.append(b"x" * (size - _HEADER))


def blocks():
    """20 MB, and 50 MB that it frees. It is the first to run, and at the peak has 5 MB more."""
    for _ in range(100):
        KEPT.append(b"x" * (200_000 - _HEADER))
    for _ in range(10):
        len(b"y" * (5 * MB - _HEADER))


def small_objects(count=500_000):
    """80 bytes each, amid as many that it frees."""
    KEPT.append(places := [None] * count)
    size = 80 - _HEADER
    for index in range(count):
        places[index] = b"x" * size
        len(b"y" * size)


def arrays():
    """10 MB in large arrays, and 30 MB in small ones."""
    import numpy as np

    KEPT.extend([np.ones(125_000) for _ in range(10)])
    KEPT.extend([np.zeros(1_250) for _ in range(3_000)])


def growing():
    """A text of 10 MB, and a bytearray of a little more."""
    text, data = "", bytearray()
    for _ in range(10_000):
        text += "0123456789" * 100
        data += b"0123456789" * 100
    KEPT.append((text, data))


def shrinking():
    """A read allocates what was asked for, and gives back most. It keeps 2,000 of 400 bytes."""
    reader, writer = os.pipe()
    for _ in range(2_000):
        os.write(writer, b"x" * (400 - _HEADER))
        KEPT.append(os.read(reader, 100_000))


def flood():
    """5 GB that it frees at once, and in the middle 300 MB at a time."""
    for number in range(50_000):
        bytes(100_000 - _HEADER)
        if number == 25_000:
            len([bytes(MB - _HEADER) for _ in range(300)])


def handed_over():
    """3 MB, which another thread frees."""
    box = [bytes(3 * MB - _HEADER)]
    thread = threading.Thread(target=box.clear, name="freer")
    thread.start()
    thread.join()


def größe():
    KEPT.append(bytes(MB - _HEADER))


def deep(depth=2_000):
    sys.setrecursionlimit(5_000)
    return deep(depth - 1) if depth else KEPT.append(bytes(MB - _HEADER))


def in_greenlet():
    import greenlet

    greenlet.greenlet(lambda: KEPT.append(bytes(MB - _HEADER))).switch()


def native():
    library = ctypes.CDLL(os.path.abspath("calls_malloc.so"))
    library.use_every_function()
    library.churn_on_four_threads()
    print(library.fail_to_grow(), library.finds_itself())


def through_ctypes():
    """Keeps 2 MB from the C library, and 4 MB from a library's second loading. Frees 1 and 3 MB."""
    libc = ctypes.CDLL(None)
    libc.malloc(2 * MB)
    for size in (MB, 3 * MB):
        library = ctypes.CDLL(os.path.abspath("calls_malloc.so"))
        library.make.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(library.make(size)))
        if size > MB:
            library.make(4 * MB)
        _ctypes.dlclose(library._handle)


def while_libraries_are_listed():
    """Looks a function up while another thread holds the loader's lock, and needs the GIL."""
    libc, is_inside, is_done = ctypes.CDLL(None), threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int)
    def visit():
        is_inside.set()
        return is_done.wait()

    threading.Thread(target=libc.dl_iterate_phdr, args=(visit, None)).start()
    is_inside.wait()
    signal.alarm(20)
    libc.getpid()
    signal.alarm(0)
    is_done.set()


def paused():
    """1 MB, and 2 MB that it frees during a pause, in which it allocates 4 MB."""
    block(MB)
    block(2 * MB)
    tracereel.pause()
    KEPT.pop()
    block(4 * MB)
    tracereel.resume()


def forking():
    """The parent keeps 1 MB, which the child frees. The child keeps 2 MB, and 4 MB after exec."""
    block(MB)
    if not os.fork():
        KEPT.clear()
        block(2 * MB)
        os.execv(sys.executable, [sys.executable, __file__, "after_exec"])
    os.wait()


def after_exec():
    block(4 * MB)


def beside_tracemalloc():
    """Prints what tracemalloc finds for a line, stops it, and goes on allocating."""
    tracemalloc.start()
    small_objects(50_000)
    lines = tracemalloc.take_snapshot().statistics("lineno")
    print(max(line.size for line in lines))
    tracemalloc.stop()
    small_objects(450_000)


def obeying():
    """Runs each line of its input."""
    print("ready", flush=True)
    for line in sys.stdin:
        exec(line)
        print("done", flush=True)


def killed():
    block(3 * MB)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
