"""Reading a recording of `--keep-slow`, which has totals in place of most rows."""
