"""The causes beside the table of sites: which rows each one explains."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff.cause import Cause, Role
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.rows import Row
from tracereel._model.schemas import batch_from_rows, make_schema
from tracereel._model.values import table_of

_CAUSES = make_schema(
    "name:str file:str line:i64 kind:str regression:bool change_ns:i64 change_count:i64"
    " callee:str old_calls:i64 new_calls:i64"
    " own_caller:str own_caller_file:str own_caller_line:i64 folded:i64 text:str"
)


class Group(NamedTuple):
    """A cause, and the rows of the table that changed with it."""

    cause: Cause
    is_regression: bool
    #: There is none if `match` leaves the cause out, or if its site is under another cause.
    row: Row | None
    callees: list[Row]
    callers: list[Row]
    waiters: list[Row]


class Outline:
    def __init__(
        self, causes: list[Cause], is_changed: NumpyArray, is_regression: NumpyArray
    ) -> None:
        """The arrays are by site. A site beyond their end is one that `match` leaves out."""
        self._is_changed = is_changed
        changed = set(np.flatnonzero(is_changed).tolist())
        folded = {site for cause in causes for site in cause.folded}
        #: By the cause's site: those of the table that it explains, with their roles.
        self._members: dict[int, dict[int, Role]] = {}
        for cause in causes:
            has_row = cause.site < len(is_changed) and cause.site not in folded
            members = {cause.site: Role.CAUSE} if has_row else {}
            members |= {site: role for site, role in cause.folded.items() if site in changed}
            self._members[cause.site] = members
        self.of_regressions = [
            cause
            for cause in causes
            if cause.rises and is_regression[list(self._members[cause.site])].any()
        ]
        self.of_regressions.sort(key=lambda cause: -cause.change)
        self._blamed = {cause.site for cause in self.of_regressions}
        self.causes = self.of_regressions + [
            cause
            for cause in causes
            if (cause.site < len(is_changed) or self._members[cause.site])
            and cause.site not in self._blamed
        ]

    def cause_table(self) -> pa.Table:
        return table_of(batch_from_rows(_CAUSES, list(map(self._cause_row, self.causes))))

    def site_columns(self) -> dict[str, list[Any]]:
        """By site: the name of its cause, the cause's row in `cause_table`, and its role."""
        cells: list[tuple[Any, ...]] = [(None, None, None)] * len(self._is_changed)
        for number, cause in enumerate(self.causes):
            for site, role in self._members[cause.site].items():
                cells[site] = cause.place["name"], number, role.value
        names = "cause", "cause_row", "role"
        return {name: [row[column] for row in cells] for column, name in enumerate(names)}

    def groups(self, table: pa.Table, order: NumpyArray) -> tuple[list[Group], list[Row]]:
        """Each cause's group, and the changes that have no cause. `order` has each row's site."""
        is_wanted = self._is_changed.copy()
        is_wanted[[cause.site for cause in self.causes if cause.site < len(order)]] = True
        positions = np.flatnonzero(is_wanted[order])
        rows = dict(
            zip(order[positions].tolist(), table.take(to_arrow(positions)).to_pylist(), strict=True)
        )
        groups = []
        for cause in self.causes:
            members = self._members[cause.site]
            folded = (
                [rows.pop(site) for site in members if members[site] == role]
                for role in (Role.CALLEE, Role.CALLER, Role.WAITER)
            )
            row = rows.pop(cause.site) if cause.site in members else None
            groups.append(Group(cause, cause.site in self._blamed, row, *folded))
        return groups, list(rows.values())

    def _cause_row(self, cause: Cause) -> Row:
        reason = cause.main_reason
        old_calls, new_calls = reason.calls or (None, None)
        row = cause.place | {
            "kind": reason.kind.value,
            "callee": reason.callee["name"] if reason.callee else None,
            "old_calls": old_calls,
            "new_calls": new_calls,
            "regression": cause.site in self._blamed,
            "change_count" if cause.is_by_count else "change_ns": cause.change,
            "folded": len(self._members[cause.site].keys() - {cause.site}),
            "text": cause.describe(),
        }
        if caller := cause.own_caller:
            row["own_caller"] = caller["name"]
            row |= {f"own_caller_{name}": caller[name] for name in ("file", "line")}
        return row
