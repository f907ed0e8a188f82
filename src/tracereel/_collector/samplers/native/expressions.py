"""The DWARF expressions in the rules for stubs, signal frames and aligned frames."""

import operator
from collections.abc import Callable

from tracereel._collector.samplers.native.frame_rules import Expression

_BINARY: dict[str, Callable[[int, int], int]] = {
    "plus": operator.add,
    "minus": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "ge": operator.ge,
    "shl": lambda value, bits: value << (bits & 63),
}


def evaluate(
    expression: Expression,
    registers: dict[int, int],
    word_at: Callable[[int], int],
    base: int | None = None,
) -> int:
    """LookupError if it needs a register, memory or an operation that is not at hand."""
    values = [] if base is None else [base]
    for name, arguments in expression:
        if name.startswith("breg") and name != "bregx":
            values.append(registers[int(name[4:])] + arguments[0])
        elif name.startswith("lit"):
            values.append(int(name[3:]))
        elif name.startswith("const") and name != "const_type":
            values.append(arguments[0])
        elif name == "deref":
            values.append(word_at(values.pop()))
        elif name == "plus_uconst":
            values[-1] += arguments[0]
        else:
            right = values.pop()
            values.append(_BINARY[name](values.pop(), right))
    return values.pop()
