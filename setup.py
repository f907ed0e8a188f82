"""The compiled modules and the start-up file. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

PROBE = Path("src/tracereel/_probe/native")
HEADERS = sorted(map(str, PROBE.glob("*.h")))
# The loops count on integers that wrap, and on -O3 to vectorise them.
FLAGS = ["-O3", "-g0", "-fwrapv"]
# Only recording needs Linux. Reading, converting and viewing are built everywhere.
CAN_RECORD = sys.platform == "linux"

probe = Extension(
    "tracereel._probe._native",
    sorted(map(str, PROBE.glob("*.c"))),
    depends=[*HEADERS, "src/tracereel/include/tracereel.h"],
    libraries=["dl"],
    extra_compile_args=[*FLAGS, "-fno-plt"],  # Each event calls the interpreter.
)
loops = [
    Extension(
        ".".join(path.with_suffix("").parts[1:]),
        [str(path)],
        include_dirs=[str(PROBE)],
        depends=HEADERS,
        extra_compile_args=FLAGS,
    )
    for path in sorted(Path("src").rglob("*.pyx"))
    if CAN_RECORD or "_collector" not in path.parts
]


class BuildWithStartUpFile(build_py):
    """A .pth file must lie beside the package, which package data cannot."""

    def run(self):
        super().run()
        if not CAN_RECORD:
            return
        install = self.get_finalized_command("install")
        target = install.install_lib if self.editable_mode else self.build_lib
        self.copy_file("src/tracereel/_probe/boot/tracereel.pth", target)


setup(
    cmdclass={"build_py": BuildWithStartUpFile},
    ext_modules=[
        *([probe] if CAN_RECORD else []),
        *cythonize(
            loops,
            build_dir="build/cython",
            include_path=["src"],
            compiler_directives={
                "language_level": 3,
                "cdivision": True,
                "auto_pickle": False,
                "freethreading_compatible": True,
            },
        ),
    ],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
