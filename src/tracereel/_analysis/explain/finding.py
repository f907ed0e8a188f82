"""What a rule reports."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from tracereel._model.columns import NumpyArray
from tracereel._model.schemas import batch_from_rows, make_schema
from tracereel._model.values import table_of
from tracereel._util.wording import printable

MS = 10**6
SCHEMA = make_schema(
    "kind:str name:str file:str line:i64 at_stake_ns:i64 track:i32 start_ns:i64 dur_ns:i64"
    " text:str command:str"
)


@dataclass
class Finding:
    kind: str
    name: str
    #: About how much sooner the work would have been done without this cause.
    at_stake_ns: int
    #: What happened, and then the numbers behind it. Each is one line.
    lines: list[str]
    command: str
    file: str | None = None
    line: int | None = None
    #: Where the worst instance lies on the timeline.
    track: int | None = None
    start_ns: int | None = None
    dur_ns: int | None = None
    #: The keys of the functions whose time it accounts for, so that they are not reported twice.
    accounts_for: frozenset[int] = frozenset()
    #: For the GIL and a lock: the spots of the waits that it accounts for.
    waits: NumpyArray | None = field(default=None, compare=False)
    #: Then it is the first thing to say about a run, however short the wait has been.
    is_deadlock: bool = False


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.at_stake_ns)


def as_table(findings: Iterable[Finding]) -> pa.Table:
    # A line break in a name must not pass for one of ours.
    rows = [vars(f) | {"text": "\n".join(map(printable, f.lines))} for f in findings]
    return table_of(batch_from_rows(SCHEMA, rows))
