import inspect
import os
import signal
import sys
import threading

print(sys.argv, sys.orig_argv[1:], sys.path, sys.flags)
print(__name__, __file__, __spec__ and __spec__.name, sorted(globals()))
print([frame.function for frame in inspect.stack()])
print(sys.stdin.read(), sys.gettrace())
print("to stderr", file=sys.stderr)
print(threading.active_count(), os.listdir("/proc/self/task") == [str(os.getpid())])
print(os.listdir("/proc/self/fd"))
print([signal.getsignal(number) for number in signal.valid_signals()])
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
print({"numpy", "pyarrow", "duckdb", "psutil"} & set(sys.modules))
