"""Imports that take much of a run, hold up a request, or load what is never called."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.own_code import roles
from tracereel._util.wording import duration, location, shortened

_LEAST_NS, _LEAST_SHARE = 250 * MS, 0.25
# A service starts once, and needs its framework. So it takes more, unless a request has to wait.
_LEAST_IN_A_REQUEST_NS, _LEAST_AVOIDABLE_NS, _LEAST_OF_A_SERVICE_NS = 150 * MS, 300 * MS, 4000 * MS
_SHORTEST_NS = 2 * MS


@dataclass
class _Import:
    module: str
    track: int
    start_ns: int
    dur_ns: int
    file: str | None = None
    line: int | None = None
    is_own: bool = False
    #: A library's import has all of its time. An own module's has none of what it imports.
    blamed_ns: int = 0

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.dur_ns

    @property
    def package(self) -> str:
        return self.module if self.is_own else self.module.partition(".")[0]


def find(evidence: Evidence) -> Iterator[Finding]:
    by_package = defaultdict(list)
    by_process = Counter[int]()
    for found in _blamed(evidence):
        pid = int(evidence.context.pids[found.track])
        by_package[found.package, pid].append(found)
        by_process[pid] += found.blamed_ns
    # Workers import side by side, so each package counts in the process where it took longest.
    slowest = {
        key[0]: by_package[key]
        for key in sorted(by_package, key=lambda key: _time_of(by_package[key]))
    }
    packages = sorted(slowest.values(), key=lambda imports: -_time_of(imports))
    total_ns, run_ns = max(by_process.values(), default=0), evidence.end_ns - evidence.start_ns
    if len(evidence.context.requests):
        slow = [
            imports for imports in packages if _is_slow_for_a_service(evidence, imports, total_ns)
        ]
    else:
        slow = [p for p in packages if _time_of(p) >= max(_LEAST_NS, _LEAST_SHARE * run_ns)]
        if not slow and total_ns >= 2 * max(_LEAST_NS, _LEAST_SHARE * run_ns):
            slow = packages[:3]
    if slow:
        yield _finding(evidence, slow[:3], total_ns)


def _imports(evidence: Evidence) -> list[_Import]:
    """By their start, from the table or else from the zones."""
    table, functions = evidence.context.imports, evidence.functions
    if len(table):
        names = "name", "track", "start_ns", "dur_ns", "file", "line"
        rows = np.flatnonzero(table["dur_ns"] >= _SHORTEST_NS).tolist()
        return [_Import(*(table.value(name, row) for name in names)) for row in rows]
    zones = evidence.long_zones.of_sites(functions.having(roles.IMPORT))
    return [
        _Import(
            functions.names[z.site].partition(" ")[2] or "a module", z.track, z.start_ns, z.dur_ns
        )
        for z in sorted(zones, key=lambda zone: (zone.start_ns, zone.depth))
    ]


def _blamed(evidence: Evidence) -> list[_Import]:
    """The imports that no library's import holds."""
    functions = evidence.functions
    own_files = {
        site["file"].replace("\\", "/").removesuffix(".py").removesuffix("/__init__")
        for key, site in enumerate(functions.sites)
        if site["function"] == "<module>" and site["file"] and functions.is_own(key)
    }
    blamed = []
    stacks: dict[int, list[_Import]] = defaultdict(list)
    for found in _imports(evidence):
        stack = stacks[found.track]
        while stack and stack[-1].end_ns <= found.start_ns:
            stack.pop()
        if stack and not stack[-1].is_own:
            continue
        path = found.module.replace(".", "/")
        found.is_own = any(file == path or file.endswith(f"/{path}") for file in own_files)
        found.blamed_ns = found.dur_ns
        if stack:
            stack[-1].blamed_ns -= found.dur_ns
        stack.append(found)
        blamed.append(found)
    return blamed


def _time_of(imports: list[_Import]) -> int:
    return sum(found.blamed_ns for found in imports)


def _is_slow_for_a_service(evidence: Evidence, imports: list[_Import], total_ns: int) -> bool:
    time_ns = _time_of(imports)
    if time_ns < _LEAST_IN_A_REQUEST_NS:
        return False
    longest = max(imports, key=lambda found: found.blamed_ns)
    if longest.blamed_ns >= _LEAST_IN_A_REQUEST_NS and _request_of(evidence, longest):
        return True
    is_avoidable = longest.is_own or _is_unused(evidence, longest)
    least_ns = _LEAST_AVOIDABLE_NS if is_avoidable else _LEAST_OF_A_SERVICE_NS
    return time_ns >= max(least_ns, _LEAST_SHARE * total_ns)


def _request_of(evidence: Evidence, found: _Import) -> str | None:
    return evidence.context.request_text(found.track, found.start_ns, found.end_ns)


def _is_unused(evidence: Evidence, found: _Import) -> bool:
    """Whether own code imported a package with Python functions, and then called none of them."""
    if not evidence.has_every_call:
        return False
    functions, prefix = evidence.functions, f"{found.package}: "
    keys = [key for key, name in enumerate(functions.names) if name.startswith(prefix)]
    is_by_own_code = found.file in {
        functions.sites[k]["file"] for k in np.flatnonzero(functions.are_own)
    }
    return is_by_own_code and bool(keys) and not evidence.numbers["count"][keys].any()


def _finding(evidence: Evidence, packages: list[list[_Import]], total_ns: int) -> Finding:
    longest = [max(imports, key=lambda found: found.blamed_ns) for imports in packages]
    lines = [
        _sentence(evidence, *pair) for pair in zip(longest, map(_time_of, packages), strict=True)
    ]
    run_ns = evidence.end_ns - evidence.start_ns
    of_one = " of a process" if len(set(evidence.context.pids.tolist())) > 1 else ""
    lines.append(f"All imports{of_one} took {duration(total_ns)}, in a run of {duration(run_ns)}.")
    first, commands = longest[0], evidence.commands
    thread = evidence.thread_option(first.track)
    within = first.start_ns, first.end_ns
    if first.is_own or not len(evidence.context.imports):
        command = commands.stats(mine=first.is_own, tree=True, thread=thread, within=within)
    else:
        command = commands.stats(of="imports", within=within)
    return Finding(
        kind="slow_import",
        name=first.module,
        file=first.file,
        line=first.line,
        at_stake_ns=sum(map(_time_of, packages)),
        lines=lines,
        command=command,
        track=first.track,
        start_ns=first.start_ns,
        dur_ns=first.dur_ns,
        accounts_for=frozenset(key for found in longest for key in _own_path(evidence, found)),
    )


def _sentence(evidence: Evidence, found: _Import, time_ns: int) -> str:
    where = location(found.file, found.line)
    text = f"Importing {shortened(found.package)} took {duration(time_ns)}"
    text += f", from {where}" if where else ""
    if request := _request_of(evidence, found):
        text += f", during {request}"
    if path := _own_path(evidence, found)[1:]:
        return f"{text}. Most of that is in {evidence.functions.path(path)}."
    if not found.is_own and _is_unused(evidence, found):
        return f"{text}. Own code called none of its Python functions."
    return f"{text}."


def _own_path(evidence: Evidence, found: _Import) -> list[int]:
    """For an own module: its top-level code, and the chain of calls that has half of its time."""
    functions = evidence.functions
    modules = [
        zone
        for zone in (evidence.long_zones.zones if found.is_own else [])
        if zone.track == found.track and found.start_ns <= zone.start_ns < found.end_ns
        if functions.sites[zone.site]["function"] == "<module>"
    ]
    chain = sorted(modules, key=lambda zone: (zone.depth, -zone.dur_ns))[:1]
    while chain:
        inner = [z for z in chain[-1].children if functions.category(z.site) != roles.IMPORT]
        if not (inner := [zone for zone in inner if 2 * zone.dur_ns >= found.blamed_ns]):
            break
        chain.append(inner[0])
    return [zone.site for zone in chain]
