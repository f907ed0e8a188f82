"""From a symbol to the name that its function has in the source."""

import re

import pycxxfilt

# A symbol's version, and what compilers add to a function's parts and specialised copies.
_SUFFIX = re.compile(
    r"(@.*|(\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized)(\.\d+)?)+)$"
)
# Rust's older mangling is that of C++, with a hash as the last name and escapes for punctuation.
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<![^:])_)?\$(\w+?)\$")
_RUST_PUNCTUATION = {
    "SP": "@",
    "BP": "*",
    "RF": "&",
    "LT": "<",
    "GT": ">",
    "LP": "(",
    "RP": ")",
    "C": ",",
}
_RUST_CODE_POINT = re.compile(r"u([0-9a-f]{1,3}|[0-9a-ce-f][0-9a-f]{3}|[0-9a-f]{5})")
# Templates can make a name of megabytes.
_LONGEST_NAME = 1000


def demangle(symbol: str) -> str:
    """A symbol that is not mangled, or is mangled wrongly, only loses its suffix."""
    name = _SUFFIX.sub("", symbol) or symbol
    if name.startswith(("_Z", "_R")):
        try:
            name = pycxxfilt.demangle(name) or name
        except ValueError:
            return name[:_LONGEST_NAME]
        if _RUST_HASH.search(name):
            name = _RUST_ESCAPE.sub(_unescape, _RUST_HASH.sub("", name).replace("..", "::"))
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _unescape(match: re.Match[str]) -> str:
    if _RUST_CODE_POINT.fullmatch(match[1]):
        return chr(int(match[1][1:], 16))
    return _RUST_PUNCTUATION.get(match[1], match[0])
