"""Reading a trace's metadata. It is whatever the file says, so any entry may be missing or odd."""

import re
import shlex
import signal
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

_Value = TypeVar("_Value")

# Files without the key `returncode` have it only in `how`, in these words, which cannot change.
_STORED_RETURNCODE = re.compile(r"exit status (\d{1,3})\b|killed by (?:signal (\d{1,3})|(\w+))")


class Ending(NamedTuple):
    """How a recording ended."""

    #: Whether the program shut down in order, as Python also does after a Ctrl-C.
    is_clean: bool
    #: As `subprocess` gives it: negative for death by a signal. None if nobody saw it.
    returncode: int | None
    #: The same for people.
    how: str

    @property
    def is_abnormal(self) -> bool:
        return not self.is_clean if self.returncode is None else self.returncode != 0


def entry(values: Mapping[str, Any], key: str, kind: type[_Value]) -> _Value | None:
    """The value of a key, if it is of just that type."""
    value = values.get(key)
    return value if type(value) is kind else None


def texts(values: Mapping[str, Any], key: str) -> list[str]:
    """The value of a key, if it is a list of texts; else an empty list."""
    items = values.get(key)
    is_texts = isinstance(items, list | tuple) and all(isinstance(item, str) for item in items)
    return list(values[key]) if is_texts else []


def command_line(metadata: Mapping[str, Any]) -> str:
    return shlex.join(texts(metadata, "command"))


def ending_of(metadata: Mapping[str, Any]) -> Ending | None:
    """None if the trace does not say, as most of other tools' do not."""
    stated = entry(metadata, "ending", dict)
    if not stated:
        return None
    how, returncode = entry(stated, "how", str) or "", entry(stated, "returncode", int)
    if "returncode" not in stated:
        returncode = _stored_returncode(how)
    return Ending(entry(stated, "clean", bool) is not False, returncode, how)


def _stored_returncode(how: str) -> int | None:
    if not (found := _STORED_RETURNCODE.match(how)):
        return None
    status, number, name = found.groups()
    if status or number:
        return int(status) if status else -int(number)
    return -signal.Signals[name] if name in signal.Signals.__members__ else None
