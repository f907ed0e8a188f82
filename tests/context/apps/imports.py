import gc
import importlib
from contextlib import suppress

import marks  # statement
import marks as again  # noqa: F401

importlib.import_module("colorsys")  # by name
importlib.import_module("colorsys")
with suppress(ImportError):
    import is_not_there  # noqa: F401  # missing

gc.collect()
gc.disable()
for _ in range(20_000):
    cycle = []
    cycle.append(cycle)
marks.mark("before")
print(gc.collect(1))
marks.mark("after")
