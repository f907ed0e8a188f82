"""Making outside text fit for tables and terminals."""

import os


def path_as_text(path: str) -> str:
    """A file's name need not be UTF-8, and a column's text must."""
    return os.fsencode(path).decode(errors="backslashreplace")
