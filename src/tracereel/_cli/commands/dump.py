"""`tracereel dump`."""

from tracereel._api.dump import dump_processes
from tracereel._cli.parsing import Argument
from tracereel._cli.terminal import say_children_left_out
from tracereel._cli.thread_stacks import dump_lines
from tracereel._util.wording import printable

_FORMATS = ("table", "csv", "json")

ARGUMENTS = (
    Argument("pid", "PID", "A running Python process, which need not have tracereel.", type=int),
    Argument("--children", None, "Its descendants too."),
    Argument(
        "--format",
        "|".join(_FORMATS),
        "CSV and JSON have a row for each thread.",
        choices=_FORMATS,
        dest="output",
    ),
)


def dump(pid: int, children: bool = False, output: str = "table") -> None:
    processes = dump_processes(pid, children)
    if output == "table":
        print("\n".join(map(printable, dump_lines(processes))))
        if not children:
            say_children_left_out(processes[0].python_children)
        return
    rows = [row for process in processes for row in process.threads]
    if output == "json":
        import json  # The usual way loads pyarrow, which takes longer than all the rest.

        print("[", ",\n".join(map(json.dumps, rows)), "]", sep="\n")
        return
    from tracereel._cli.rows import print_data

    print_data(output, list(rows[0]) if rows else [], (list(row.values()) for row in rows))
