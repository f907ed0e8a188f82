import os
import sys

from work import steps


def replace(left):
    os.execv(sys.executable, [sys.executable, __file__, str(left)])


steps(100)
if left := int(sys.argv[1]):
    replace(left - 1)
