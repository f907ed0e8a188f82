"""The compiled modules and the start-up file. Everything else is in pyproject.toml."""

import gc
import os
import re
import shlex
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler.Errors import CompileError
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

PROBE = Path("src/tracereel/_probe/native")
# Only recording needs Linux. Reading, converting and viewing are built everywhere.
CAN_RECORD = sys.platform == "linux"

# The code counts on integers that wrap. -MMD lists the headers that each file includes.
FLAGS = ["-g0", "-fwrapv", "-MMD", "-Isrc", f"-I{PROBE}"]
PROBE_FLAGS = ["-O3", "-fno-plt"]  # Each event calls the interpreter.
# Most of what Cython writes handles Python objects, once for each batch. Inlining and
# specialising that would double the time to compile, and would not speed up the loops.
# A file whose loops do gain says `# distutils: extra_compile_args = -O3`.
CYTHON_FLAGS = [
    "-O2",
    "-ftree-vectorize",
    "--param=max-inline-insns-single=200",  # as with -O3, for what is declared `inline`
    "-Wno-unused-command-line-argument",  # Clang does not know that parameter.
    "-DCYTHON_UNPACK_METHODS=0",
    "-DCYTHON_USE_PYLIST_INTERNALS=0",
    "-DCYTHON_USE_PYLONG_INTERNALS=0",
    "-DCYTHON_VECTORCALL_TPNEW=0",
]
# For the same reason, `inline` is taken off Cython's own helpers. Ours start with __pyx_f_.
INLINE_HELPER = re.compile(rb"static CYTHON_INLINE(?!.*__pyx_f_)")
CYTHON_DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,  # It would add a function type of 2,000 lines to every module.
    "emit_code_comments": False,
    "freethreading_compatible": True,
}


def extensions():
    if CAN_RECORD:
        sources = sorted(map(str, PROBE.glob("*.c")))
        yield Extension("tracereel._probe._native", sources, libraries=["dl"])
    for path in sorted(Path("src").rglob("*.pyx")):
        if CAN_RECORD or "_collector" not in path.parts:
            yield Extension(".".join(path.with_suffix("").parts[1:]), [str(path)])


def is_outdated(target, inputs):
    if not all(map(os.path.exists, [target, *inputs])):
        return True
    return os.path.getmtime(target) < max(map(os.path.getmtime, inputs))


def read_dependencies(path):
    """The inputs in a rule for make, as the C compiler and Cython write it."""
    return shlex.split(Path(path).read_text().replace("\\\n", " "))[1:]


class BuildWhatChanged(build_ext):
    """Compiles only the files that changed, side by side, and says which.

    setuptools would compile all of an extension's files, and for an editable install everything.
    """

    def build_extensions(self):
        self.prepare_object_folder()
        sources = [source for extension in self.extensions for source in extension.sources]
        changed = list(filter(self.has_changed, sources))
        probe_flags = self.with_python_header("probe", PROBE_FLAGS)
        cython_flags = self.with_python_header("cython", CYTHON_FLAGS)
        self.progress = iter([f"[{n + 1}/{len(changed)}]" for n in range(len(changed))])
        gc.disable()  # Collections would take 40% of Cython's time.
        with ThreadPoolExecutor(self.parallel or os.cpu_count()) as pool:
            jobs = []
            for source in changed:
                # Cython works in this thread, while the C compiler works on the earlier files.
                c_file, flags = source, probe_flags
                if source.endswith(".pyx"):
                    c_file, own_flags = self.translate(source)
                    # The precompiled header would bring its own level of optimisation.
                    flags = CYTHON_FLAGS + own_flags if own_flags else cython_flags
                jobs.append(pool.submit(self.compile, source, c_file, flags))
            for job in jobs:
                job.result()
            list(pool.map(self.link, self.extensions))

    def prepare_object_folder(self):
        """Each Python has a folder, which is emptied when the tools or this file change."""
        base = self.get_finalized_command("build").build_base
        self.object_folder = Path(base, f"objects-{sysconfig.get_config_var('SOABI')}")
        tools = [self.compiler.compiler_so, sys.base_prefix, sys.version, version("Cython")]
        settings = f"{tools}\n{Path('setup.py').read_text()}"
        saved = self.object_folder / "settings.txt"
        if self.force or not saved.exists() or saved.read_text() != settings:
            shutil.rmtree(self.object_folder, ignore_errors=True)
            self.object_folder.mkdir(parents=True)
            saved.write_text(settings)

    def with_python_header(self, name, flags):
        """Adds a precompiled Python.h, since parsing that is most of the work for a small file."""
        header = self.object_folder / f"{name}-python.h"
        if not os.path.exists(f"{header}.gch"):
            header.write_text("#define PY_SSIZE_T_CLEAN\n#include <Python.h>\n")
            self.run_compiler(str(header), f"{header}.gch", flags)
        return [*flags, "-include", str(header)]

    def built_from(self, source, suffix):
        return str(self.object_folder / Path(source).with_suffix(suffix))

    def has_changed(self, source):
        rules = [self.built_from(source, ".d")]
        if source.endswith(".pyx"):
            rules.append(self.built_from(source, ".c.dep"))
        if not all(map(os.path.exists, rules)):
            return True
        inputs = [path for rule in rules for path in read_dependencies(rule)]
        return is_outdated(self.built_from(source, ".o"), inputs)

    def translate(self, source):
        """Returns the C file and the flags that the file asks for."""
        try:
            [extension] = cythonize(
                source,
                build_dir=str(self.object_folder),
                include_path=["src"],
                compiler_directives=CYTHON_DIRECTIVES,
                depfile=True,
                force=True,
                quiet=True,
            )
        except CompileError:
            sys.exit(f"error: Cython could not translate {source}")
        c_file = Path(self.built_from(source, ".c"))
        c_file.write_bytes(INLINE_HELPER.sub(b"static CYTHON_UNUSED", c_file.read_bytes()))
        return str(c_file), extension.extra_compile_args

    def compile(self, source, c_file, flags):
        print(f"{next(self.progress)} Compiling {source}\n", end="", flush=True)
        target = self.built_from(source, ".o")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        self.run_compiler(c_file, target, flags)

    def run_compiler(self, c_file, target, flags):
        includes = [f"-I{folder}" for folder in self.include_dirs]
        command = [*self.compiler.compiler_so, *includes, *FLAGS, *flags]
        self.spawn([*command, "-c", c_file, "-o", target])

    def link(self, extension):
        objects = [self.built_from(source, ".o") for source in extension.sources]
        # This does nothing if the library is newer than the objects.
        self.compiler.link_shared_object(
            objects, self.get_ext_fullpath(extension.name), libraries=self.get_libraries(extension)
        )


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
    cmdclass={"build_ext": BuildWhatChanged, "build_py": BuildWithStartUpFile},
    ext_modules=list(extensions()),
)
