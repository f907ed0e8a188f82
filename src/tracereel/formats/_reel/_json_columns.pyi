from collections.abc import Callable, Iterable
from typing import Any

from tracereel._model.rows import TimeRange

def json_columns(
    names: Iterable[str], rows: list[tuple[Any, ...]], to_json: Callable[[Any], str]
) -> bytes: ...
def time_range_of(rows: list[tuple[Any, ...]], start_column: int, dur_column: int) -> TimeRange: ...
