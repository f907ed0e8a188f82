"""Each scene is a function. Its arguments are the folder of libraries, and the scenes to play."""

import _ctypes
import ctypes
import os
import shutil
import sys
import time

MS = 160
folder = sys.argv[1]


def load(name):
    return ctypes.CDLL(os.path.join(folder, f"lib{name}.so"))


def load_copy(name, copy):
    return ctypes.CDLL(shutil.copy(os.path.join(folder, f"lib{name}.so"), copy))


def repeat(ms=MS):
    end = time.monotonic() + ms / 1000
    while time.monotonic() < end:
        yield


def in_c():
    load("work").c_work(4 * MS)


def in_turns():
    work = load("work")
    for _ in repeat(2 * MS):
        work.brief_one()
        work.brief_other()


def in_cpp():
    load("cpp").cpp_work(MS)


def in_old_rust():
    load("legacy").rust_work(MS)


def in_new_rust():
    load("v0").rust_work(MS)


def stripped():
    load("stripped").c_work(MS)


def with_debug_file():
    load("linked").c_work(MS)


def with_wrong_debug_file():
    load("mislinked").c_work(MS)


def with_embedded_symbols():
    load("embedded").c_work(MS)


def deleted():
    library = load_copy("work", "./libdeleted.so")
    os.unlink("libdeleted.so")
    library.c_work(MS)


def replaced():
    library = load_copy("work", "./libreplaced.so")
    os.replace(shutil.copy(os.path.join(folder, "libsecond.so"), "new"), "libreplaced.so")
    library.named_first(MS)


def unloaded():
    first = load_copy("work", "./libunloaded.so")
    first.named_first(3 * MS)
    _ctypes.dlclose(first._handle)
    load("second").named_second(3 * MS)


def called_back():
    def callback():
        load("work").named_first(MS)

    load("work").calls_back(ctypes.CFUNCTYPE(None)(callback))


def large_frame():
    load("work").has_large_frame(MS)


def in_handler():
    load("work").is_signalled(MS)


def in_assembly():
    load("work").calls_assembly(MS)


def in_kernel():
    load("work").calls_kernel(MS)


def asleep():
    load("work").c_sleep(MS)


def in_thread():
    load("work").runs_thread(MS)


def in_short_threads():
    load("work").runs_short_threads(2 * MS)


def in_bytecode():
    for _ in repeat():
        for flag in [True, False] * 5000:
            flag = flag is flag is flag is flag is flag is flag is flag is flag


def in_small_calls():
    def small():
        pass

    for _ in repeat():
        for _ in [None] * 1000:
            small()


def in_built_in():
    for _ in repeat():
        pow(3, 100_000)


def in_fork():
    if not os.fork():
        load("work").named_first(4 * MS)
        os._exit(0)
    os.wait()


def after_exec():
    os.execv(sys.executable, [sys.executable, __file__, folder, "in_c_after_exec"])


def in_c_after_exec():
    load("second").named_second(4 * MS)


for scene in sys.argv[2:]:
    globals()[scene]()
