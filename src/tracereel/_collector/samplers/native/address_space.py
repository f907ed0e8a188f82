"""What code lies at each address of a process."""

import bisect
import os
import time
from array import array
from collections import OrderedDict, deque

from tracereel._collector import procfs
from tracereel._collector.mappings import Mapping, parse_mappings
from tracereel._collector.samplers.native._ptrace import read_memory
from tracereel._collector.samplers.native.elf_file import read_elf
from tracereel._collector.samplers.native.file_systems import ProcessFiles
from tracereel._collector.samplers.native.frame_rules import Rule
from tracereel._collector.samplers.native.images import FileImage, MemoryImage, find_image
from tracereel._collector.samplers.native.library import Library

# A wrong turn in unwinding finds addresses that are in no mapping, and reading them all is slow.
_AFTER_VAIN_REREAD_NS = 250_000_000
# How long a library that was unloaded may lend its names to one that took its place.
_CHECK_INTERVAL_NS = 50_000_000
_MOST_SHARED_LIBRARIES = 128  # Each holds a descriptor or two.
_MOST_LOCATIONS = 200_000


class Region:
    """A mapping of code."""

    def __init__(self, mapping: Mapping, library: Library | None, bias: int) -> None:
        self.mapping, self.library, self.bias = mapping, library, bias
        self.checked_ns = time.monotonic_ns()


class Location:
    """What is known of one instruction."""

    __slots__ = ("address", "is_stub", "name", "region", "rule", "start", "step")

    def __init__(self, region: Region, address: int) -> None:
        self.region, self.address = region, address
        #: None unless a symbol covers it.
        self.name: str | None = None
        #: Where its function begins in the process, if that is known.
        self.start: int | None = None
        self.rule: Rule | None = None
        #: Whether it only jumps on to another library.
        self.is_stub = False
        if library := region.library:
            in_file = address - region.bias
            if rules := library.rules.function_at(in_file):
                self.start, self.rule = rules.start + region.bias, rules.rule_at(in_file)
            if function := library.function_at(in_file):
                self.start, self.name = function.start + region.bias, function.name
            else:
                self.is_stub = library.is_stub(in_file)
        self.step = self.rule.as_step() if self.rule else None


class Libraries:
    """Those that were used last. Processes share them, so a fork loads nothing again."""

    def __init__(self) -> None:
        self._known: OrderedDict[object, Library] = OrderedDict()

    def region(self, process: ProcessFiles, code: Mapping, parts: list[Mapping]) -> Region:
        key = code.file_id, code.path
        library = self._known.pop(key, None)
        image = library.file.image if library else None
        if not library or (isinstance(image, FileImage) and image.was_rewritten()):
            library = _load(process, code, parts)
        if library and not isinstance(library.file.image, MemoryImage):
            self._known[key] = library
            if len(self._known) > _MOST_SHARED_LIBRARIES:
                self._known.popitem(last=False)
        bias = library.file.bias_of(code.start, code.offset) if library else None
        return Region(code, None if bias is None else library, bias or 0)


def _load(process: ProcessFiles, code: Mapping, parts: list[Mapping]) -> Library | None:
    file = read_elf(find_image(process, code, parts))
    bias = file.bias_of(code.start, code.offset) if file else None
    if not file or bias is None:
        return None
    return Library(file, code.path, bias, process.roots)


class AddressSpace:
    def __init__(self, pid: int, proc_id: int, libraries: Libraries) -> None:
        self.pid, self._proc_id, self._libraries = pid, proc_id, libraries
        self._files = ProcessFiles(pid, proc_id)
        #: Those that have been asked for, by address.
        self.locations: dict[int, Location] = {}
        self._mappings: list[Mapping] = []
        #: The mappings of code, after their starts.
        self._code: tuple[list[int], list[Mapping]] = [], []
        #: Where each of them starts and ends, as words.
        self.code_bounds = b""
        #: For `call_sites`: its answers, by return address and callee.
        self.known_calls: dict[tuple[int, int | Region], bool | None] = {}
        self._regions: dict[Mapping, Region] = {}
        self._unparsed: deque[bytes] = deque(maxlen=1)
        self._read_ns = self._in_vain_ns = 0

    def locate(self, address: int) -> Location | None:
        """None if there is no code."""
        if found := self.locations.get(address):
            return found
        if not (code := self.code_at(address)):
            return None
        if len(self.locations) + len(self.known_calls) > _MOST_LOCATIONS:
            self._forget_code()
        found = self.locations[address] = Location(self._region(code), address)
        return found

    def expect(self, address: int) -> None:
        """For any thread: a sample here will soon be unwound, maybe after the process has ended."""
        is_due = time.monotonic_ns() > self._read_ns + _CHECK_INTERVAL_NS
        if is_due and not self._known_code_at(address):
            self._read()

    def path_at(self, address: int) -> str | None:
        return next((m.path for m in self._mappings if m.start <= address < m.end), None)

    def code_at(self, address: int) -> Mapping | None:
        self._parse_latest()
        return self._known_code_at(address)

    def _known_code_at(self, address: int) -> Mapping | None:
        starts, code = self._code
        index = bisect.bisect_right(starts, address)
        return code[index - 1] if index and address < code[index - 1].end else None

    def read_code(self, address: int, size: int) -> bytes:
        """From the library's file if it can, since the process may have ended."""
        if not (code := self.code_at(address)):
            return b""
        region = self._region(code)
        if region.library:
            return region.library.file.read_address(address - region.bias, size)
        return read_memory(self.pid, address, size)

    def read_pointer(self, address: int) -> int | None:
        data = read_memory(self.pid, address, 8) if 0 < address < 2**63 else b""
        return int.from_bytes(data, "little") if len(data) == 8 else None

    def reread(self, sampled_ns: int, is_surely_stale: bool) -> bool:
        """Read the mappings again, unless they are newer than a sample. Whether they changed."""
        before = self._code
        is_worth_it = is_surely_stale or sampled_ns > self._in_vain_ns + _AFTER_VAIN_REREAD_NS
        if self._read_ns < sampled_ns and is_worth_it:
            self._read()
            self._parse_latest()
            if self._code == before:
                self._in_vain_ns = self._read_ns
        return self._code != before

    def _read(self) -> None:
        self._read_ns = time.monotonic_ns()
        if text := procfs.read(self._proc_id, "maps"):
            self._unparsed.append(text)

    def is_current(self, region: Region, sampled_ns: int) -> bool:
        """Whether the same file is still mapped there. Asking that is far cheaper than `reread`."""
        mapping = region.mapping
        if sampled_ns - region.checked_ns < _CHECK_INTERVAL_NS or mapping.label[:1] != "/":
            return True
        region.checked_ns = time.monotonic_ns()
        if procfs.link(self._proc_id, mapping.link_name) == mapping.label:
            image = region.library.file.image if region.library else None
            if isinstance(image, FileImage) and image.was_rewritten():
                del self._regions[mapping]
                self._forget_code()
            return True
        return not os.path.exists(f"/proc/{self._proc_id}/exe")  # It has ended.

    def _forget_code(self) -> None:
        self.locations.clear()
        self.known_calls.clear()

    def _region(self, code: Mapping) -> Region:
        if code not in self._regions:
            if code.label.startswith("/") or code.label == "[vdso]":
                same = code.file_id, code.label
                parts = [part for part in self._mappings if (part.file_id, part.label) == same]
                region = self._libraries.region(self._files, code, parts)
            else:
                region = Region(code, None, 0)
            self._regions[code] = region
        return self._regions[code]

    def _parse_latest(self) -> None:
        if not self._unparsed:
            return
        self._mappings = parse_mappings(self._unparsed.pop())
        code = [mapping for mapping in self._mappings if mapping.is_executable]
        self._code = [mapping.start for mapping in code], code
        self.code_bounds = array("Q", [at for m in code for at in (m.start, m.end)]).tobytes()
        # A file that has been deleted since is still the same library.
        kept = {mapping._replace(label=mapping.path): mapping for mapping in code}
        regions, self._regions = self._regions, {}
        for old, region in regions.items():
            if new := kept.get(old._replace(label=old.path)):
                region.mapping = new
                self._regions[new] = region
        if len(self._regions) < len(regions):
            self._forget_code()
