"""One line for each path of calls: its names joined by semicolons, and its self time in ns."""

import re

from tracereel._columnar.call_paths import each_path
from tracereel._model.source import Source
from tracereel._util.files import atomic_file
from tracereel.formats._shared.totals import totals_of, warn_of_the_rest

_BREAKS_A_LINE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029]")


def write(source: Source, path: str, of: str | None = None) -> None:
    of, keys, paths = totals_of(source, of, "name")
    # The format has no escapes.
    labels = [(_BREAKS_A_LINE.sub(" ", n).replace(";", ",").strip() or "?") for n in keys.names]
    stack: list[str] = []
    with atomic_file(path) as file:
        for call in each_path(paths):
            stack[call.depth :] = [labels[call.key]]
            if call.self_ns > 0:
                file.write(f"{';'.join(stack)} {call.self_ns}\n".encode())
    warn_of_the_rest(source, of, path)
