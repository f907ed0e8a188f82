"""Names and rules for unwinding, against binutils, and on damaged files."""

import ctypes
import os
import random
import re

import pytest
from native_samples import build_c, needs_x86_64
from support import run

pytestmark = needs_x86_64
pytest.importorskip("pycxxfilt", reason="--native needs x86-64")

from tracereel._collector.samplers.native.address_space import AddressSpace, Libraries  # noqa: E402
from tracereel._collector.samplers.native.demangling import demangle  # noqa: E402
from tracereel._collector.samplers.native.elf_file import read_elf  # noqa: E402
from tracereel._collector.samplers.native.images import BytesImage  # noqa: E402
from tracereel._collector.samplers.native.library import Library  # noqa: E402


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build_c(tmp_path_factory.mktemp("libraries"), "work")


def library_of(data):
    file = read_elf(BytesImage(data))
    return Library(file, "/nowhere/lib.so", 0, [""]) if file else None


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("list_sort_impl.constprop.0.cold", "list_sort_impl"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("main._omp_fn.0", "main._omp_fn.0"),
        ("_ZN2at6native3addERKNS_6TensorE.isra.0", "at::native::add(at::Tensor const&)"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
        ("_ZN1a4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "a::main::{{closure}}"),
        ("_RNvCs1234_7mycrate7example", "mycrate::example"),
        ("_Zbroken", "_Zbroken"),
        ("_ZN" + "3abc" * 1000 + "E", ("abc::" * 200)[:997] + "..."),
    ],
    ids=lambda text: text[:20],
)
def test_demangling(symbol, name):
    assert demangle(symbol) == name


def test_functions_have_the_extents_that_nm_gives(path):
    library = library_of(path.read_bytes())
    listed = re.findall(r"^(\w+) (\w+) [Tt] (\w+)$", run("nm", "-S", path).stdout, re.MULTILINE)
    assert len(listed) > 20
    for start, size, name in listed:
        start, end = int(start, 16), int(start, 16) + int(size, 16)
        assert library.function_at(start) == library.function_at(end - 1) == (start, name)
        assert library.function_at(end) != (start, name)


def test_frames_have_the_bases_that_readelf_gives(path):
    library = library_of(path.read_bytes())
    table = run("readelf", "--debug-dump=frames-interp", path).stdout
    rows = re.findall(r"^(\w{16}) (rsp|rbp)\+(\d+)", table.partition(" FDE ")[2], re.MULTILINE)
    rows = [row for row in rows if int(row[0], 16)]  # The others are of common entries.
    assert len(rows) > 50
    for address, register, offset in rows:
        rule = library.rules.function_at(int(address, 16)).rule_at(int(address, 16))
        assert rule[:2] == ({"rbp": 6, "rsp": 7}[register], int(offset))


def test_the_names_of_the_c_library_are_the_known_ones():
    space = AddressSpace(os.getpid(), os.getpid(), Libraries())
    for name in ("malloc", "free", "usleep"):
        address = ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value
        space.expect(address)
        assert space.locate(address).name == name


def test_a_damaged_library_raises_nothing(path):
    sound, chance = path.read_bytes(), random.Random(0)
    for _ in range(40):
        data = bytearray(sound[: chance.choice([None, None, chance.randrange(len(sound))])])
        for _ in range(chance.choice([5, 50, 200]) if data else 0):
            data[chance.randrange(len(data))] = chance.choice([0, 255, chance.randrange(256)])
        if library := library_of(bytes(data)):
            for address in range(0x1000, 0x2000, 199):
                library.function_at(address)
                library.is_stub(address)
                if function := library.rules.function_at(address):
                    function.rule_at(address)
