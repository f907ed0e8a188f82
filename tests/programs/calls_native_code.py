"""Each scene is a function. Its arguments are the folder of libraries, and the scenes to play."""

import _ctypes
import ctypes
import os
import shutil
import sys

from pace import looks, until_seen, until_stopped, wait_for_looks, wait_for_names

# One turn of a scene. It is so short that `c_work` spends all of it in `heavy`.
MS = 3
STOPS = 15
folder = sys.argv[1]


def load(name):
    return ctypes.CDLL(os.path.join(folder, f"lib{name}.so"))


def load_copy(name, copy):
    return ctypes.CDLL(shutil.copy(os.path.join(folder, f"lib{name}.so"), copy))


def repeat(function, stops=STOPS):
    for _ in until_stopped(stops):
        function(MS)


def in_c():
    work = load("work")
    for _ in until_stopped(30):
        work.c_work(12)


def briefly_in_c():
    repeat(load("work").c_work)


def for_a_while():
    """It needs no stop to end."""
    work = load("work")
    wait_for_looks()
    for _ in until_seen(10):
        work.c_work(60)


def in_turns():
    work = load("work")
    for _ in until_stopped(100):
        work.brief_one()
        work.brief_other()


def in_cpp():
    repeat(load("cpp").cpp_work)


def in_old_rust():
    repeat(load("legacy").rust_work)


def in_new_rust():
    repeat(load("v0").rust_work)


def stripped():
    repeat(load("stripped").c_work)


def with_debug_file():
    repeat(load("linked").c_work)


def with_wrong_debug_file():
    repeat(load("mislinked").c_work)


def with_embedded_symbols():
    repeat(load("embedded").c_work)


def deleted():
    library = load_copy("work", "./libdeleted.so")
    os.unlink("libdeleted.so")
    repeat(library.c_work)


def replaced():
    library = load_copy("work", "./libreplaced.so")
    os.replace(shutil.copy(os.path.join(folder, "libsecond.so"), "new"), "libreplaced.so")
    repeat(library.named_first)


def unloaded():
    first = load_copy("work", "./libunloaded.so")
    repeat(first.named_first)
    wait_for_names()
    _ctypes.dlclose(first._handle)
    # The old names may last for 50 ms.
    repeat(load("second").named_second, 5 * STOPS)


def called_back():
    def callback():
        repeat(load("work").named_first)

    load("work").calls_back(ctypes.CFUNCTYPE(None)(callback))


def large_frame():
    repeat(load("work").has_large_frame)


def in_handler():
    repeat(load("work").is_signalled)


def in_assembly():
    repeat(load("work").calls_assembly)


def in_kernel():
    repeat(load("work").calls_kernel)


def asleep():
    work = load("work")
    for _ in until_seen(3):
        work.c_sleep(50)


def in_thread():
    load("work").runs_thread(ctypes.byref(ctypes.c_long.from_buffer(looks)))


def in_short_threads():
    work = load("work")
    for _ in until_seen(STOPS):
        work.runs_short_thread()


def in_bytecode():
    for _ in until_stopped(2 * STOPS):
        for flag in [True, False] * 5000:
            flag = flag is flag is flag is flag is flag is flag is flag is flag


def in_small_calls():
    def small():
        pass

    for _ in until_stopped(2 * STOPS):
        for _ in [None] * 1000:
            small()


def in_built_in():
    for _ in until_stopped(STOPS):
        pow(3, 100_000)


def in_fork():
    if not os.fork():
        repeat(load("work").named_first)
        wait_for_names()
        os._exit(0)
    os.wait()


def after_exec():
    wait_for_names()
    os.execv(sys.executable, [sys.executable, __file__, folder, "in_c_after_exec"])


def in_c_after_exec():
    repeat(load("second").named_second)


for scene in sys.argv[2:]:
    globals()[scene]()
wait_for_names()
