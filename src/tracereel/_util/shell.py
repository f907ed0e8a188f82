"""Text as a word of a command that a user can paste."""

import os
import shlex

from tracereel._util.wording import printable

_PLAIN_BYTES = frozenset(range(32, 127)) - frozenset(b"'\\!")


def quoted(word: str) -> str:
    """One word for a shell. What a terminal could not show is spelled as bash and zsh take it."""
    if printable(word) == word:
        return shlex.quote(word)
    spelled = (
        chr(byte) if byte in _PLAIN_BYTES else f"\\x{byte:02x}" for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
