"""Building libraries for `--native`, and reading the samples of a recording."""

import lzma
import os
import platform
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
from support import PROGRAMS, compile_library, run

SOURCES = PROGRAMS / "native"
needs_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="--native needs x86-64")
# Without these, a process cannot open a deleted library through /proc.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


class Sample(NamedTuple):
    track: dict
    reason: str | None
    weight_ns: int
    #: Sites, innermost first, each with its running line as `at`.
    frames: list[dict]

    @property
    def names(self):
        return [frame["name"] for frame in self.frames]

    @property
    def native_names(self):
        return [frame["name"] for frame in self.frames if frame["category"] == "native"]


def samples_of(trace):
    sites, tracks = trace.sites.to_pylist(), trace.tracks.to_pylist()
    return [
        Sample(
            tracks[row["track"]],
            row["reason"],
            row["weight_ns"],
            [sites[site] | {"at": at} for site, at in zip(row["stack"], row["lines"], strict=True)],
        )
        for row in trace.samples.to_pylist()
    ]


def usual(samples, key):
    """By rows and not by time, since one row can have the whole time of a stall."""
    return Counter(map(key, samples)).most_common(1)[0][0]


def names_in(library):
    """A key: the names of a sample's frames that lie in this library."""
    return lambda sample: tuple(
        frame["name"] for frame in sample.frames if Path(frame["file"] or "").name == library
    )


def build_c(folder, name, *flags):
    path = folder / f"lib{name}.so"
    options = "-fomit-frame-pointer", "-fno-toplevel-reorder", "-Wl,--build-id"
    compile_library(SOURCES / "work.c", path, *options, *flags, compiler="gcc")
    return path


def build_all(folder):
    work, second = build_c(folder, "work"), build_c(folder, "second", "-DNAMED=named_second")
    compile_library(SOURCES / "work.cpp", folder / "libcpp.so", compiler="g++")
    run("objcopy", "--strip-all", work, folder / "libstripped.so")
    for name, source in {"linked": work, "mislinked": second}.items():
        debug_file = folder / f"{name}.debug"
        run("objcopy", "--only-keep-debug", source, debug_file)
        link = f"--add-gnu-debuglink={debug_file}"
        run("objcopy", "--strip-all", link, work, folder / f"lib{name}.so")
    packed = folder / "symbols.xz"
    packed.write_bytes(lzma.compress((folder / "linked.debug").read_bytes(), preset=0))
    section = f"--add-section=.gnu_debugdata={packed}"
    run("objcopy", section, folder / "libstripped.so", folder / "libembedded.so")
    if shutil.which("rustc"):
        for mangling in ("legacy", "v0"):
            # The older mangling is the default only up to some version, and is unstable as a flag.
            flags = "-O", "--crate-type=cdylib", f"-Csymbol-mangling-version={mangling}"
            output = "-Zunstable-options", "-o", folder / f"lib{mangling}.so"
            run("rustc", *flags, *output, SOURCES / "work.rs", env=os.environ | _RUSTC_VARIABLES)


# It crashes under a preloaded sanitizer.
_RUSTC_VARIABLES = {"RUSTC_BOOTSTRAP": "1", "LD_PRELOAD": ""}
