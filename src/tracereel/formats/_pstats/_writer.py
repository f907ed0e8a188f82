"""A marshalled dict: {function: (primitive calls, calls, self, cumulative, callers)}.

A call is primitive unless its function is running already, and only those add to the cumulative
time. Each caller has (calls, primitive calls, self, cumulative), by the same rule for that pair.
In a profile of samples, both counts are the number of samples that had the function on their stack.
"""

import marshal
from collections import Counter, defaultdict

import numpy as np

from tracereel._columnar.call_paths import CallPath, each_path
from tracereel._errors import UsageError
from tracereel._model.source import Source
from tracereel._util.files import atomic_file
from tracereel.formats._shared.totals import Totals, totals_of, warn_of_the_rest

Function = tuple[str, int, str]  # its file, line and name
Edge = tuple[Function | None, Function]
_Entry = tuple[int, int, float, float, dict[Function, tuple[int, int, float, float]]]


class _Totals:
    def __init__(self) -> None:
        self.calls = self.primitive_calls = self.self_ns = self.cumulative_ns = 0

    def add(self, path: CallPath, is_primitive: bool) -> None:
        self.calls += path.finished + path.unfinished
        self.self_ns += path.self_ns
        if is_primitive:
            self.primitive_calls += path.finished + path.unfinished
            self.cumulative_ns += path.total_ns

    def seconds(self) -> tuple[float, float]:
        return self.self_ns / 1e9, self.cumulative_ns / 1e9


def write(source: Source, path: str, of: str | None = None) -> None:
    found = totals_of(source, of, "site")
    by_function, by_edge = _add_up(found)
    if not by_function:
        problem = f"{source.name} has no {found.of}, and pstats reads no empty profile"
        raise UsageError(f"{path}: {problem}")
    stats: dict[Function, _Entry] = {
        function: (totals.primitive_calls, totals.calls, *totals.seconds(), {})
        for function, totals in by_function.items()
    }
    for (caller, function), totals in by_edge.items():
        if caller:
            stats[function][-1][caller] = (totals.calls, totals.primitive_calls, *totals.seconds())
    with atomic_file(path) as file:
        marshal.dump(stats, file, 4)
    warn_of_the_rest(source, found.of, path)


def _add_up(found: Totals) -> tuple[dict[Function, _Totals], dict[Edge, _Totals]]:
    """The totals of each function, and of each pair of a caller and a function."""
    of, keys, paths = found
    names, files, lines = (c.to_pylist() for c in keys.columns(np.arange(len(keys))).values())
    # "~" is what cProfile gives as the file of a built-in.
    functions = [(f or "~", n or 0, name) for f, n, name in zip(files, lines, names, strict=True)]
    by_function: dict[Function, _Totals] = defaultdict(_Totals)
    by_edge: dict[Edge, _Totals] = defaultdict(_Totals)
    stack: list[Edge] = []
    running: Counter[Function | Edge] = Counter()
    for path in each_path(paths):
        while len(stack) > path.depth:
            running[stack[-1][1]] -= 1
            running[stack.pop()] -= 1
        function = functions[path.key]
        edge = (stack[-1][1] if stack else None, function)
        by_function[function].add(path, not running[function])
        by_edge[edge].add(path, not running[edge])
        stack.append(edge)
        running[function] += 1
        running[edge] += 1
    if of == "samples":
        for totals in (*by_function.values(), *by_edge.values()):
            totals.calls = totals.primitive_calls
    return by_function, by_edge
