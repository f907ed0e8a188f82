"""Build it with `python setup.py build_ext --inplace`. It links nothing of tracereel's."""

from setuptools import Extension, setup

import tracereel

setup(
    name="collatz",
    py_modules=[],
    ext_modules=[Extension("collatz", ["collatz.c"], include_dirs=[tracereel.get_include()])],
)
