"""Another tool has a slot on code objects. Prints what its free function has been called with."""

import ctypes
import sys


def c_function(new_name, old_name, result, *arguments):
    name = new_name if sys.version_info >= (3, 12) else old_name
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


Free, Index = ctypes.CFUNCTYPE(None, ctypes.c_void_p), ctypes.c_ssize_t
request = c_function(
    "PyUnstable_Eval_RequestCodeExtraIndex", "_PyEval_RequestCodeExtraIndex", Index, Free
)
set_extra = c_function(
    "PyUnstable_Code_SetExtra", "_PyCode_SetExtra", ctypes.c_int, ctypes.py_object, Index, Index
)
freed = []
free = Free(freed.append)
slot = request(free)
for _ in range(3):
    eval("1")
print(freed)

scope = {}
exec("def shared(): pass", scope)
scope["shared"]()
set_extra(scope["shared"].__code__, slot, 7)
scope["shared"]()
scope["shared"]()
scope.clear()
print(freed)
