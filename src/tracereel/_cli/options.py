"""The arguments and options that several commands share."""

from tracereel._cli.parsing import Argument


def choice(flag: str, choices: str, text: str, **settings: str) -> Argument:
    return Argument(flag, choices, text, choices=choices.split("|"), **settings)


TRACE = Argument("trace", "TRACE", "A trace of any format.")
FORMAT = choice("--format", "table|csv|json", "CSV and JSON hold every row.", dest="output")
STRICT = Argument("--strict", None, "Refuse a cut or damaged trace.")
SINCE = Argument("--since", "TIME", "From this long after the start, such as 1.5s.")
UNTIL = Argument("--until", "TIME", "Up to this long after the start, such as 200ms.")
THREAD = Argument(
    "--thread", "NAME", "Only this thread: a name, a pattern or a tid. Repeatable.", action="append"
)
COMPRESSION = Argument(
    "--compression", "MODE", "fast, slow, extreme, zstd (the default) or zstd:LEVEL."
)
STREAMS = Argument("--streams", "N", "Compressors that work in parallel, from 1 to 255.", type=int)
