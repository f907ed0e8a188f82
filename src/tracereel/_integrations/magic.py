"""The cell magic `%%tracereel`."""

import ast
from types import CodeType
from typing import Any

import tracereel
from tracereel._cli.record_options import VIEW, parse_line
from tracereel._cli.summary.answer import answer_lines
from tracereel._probe.recording import start_enclosing
from tracereel._util.wording import printable


def register(shell: Any) -> None:
    def magic(line: str, cell: str) -> object:
        """Record a cell, and say why it was slow. It takes `tracereel record`'s options."""
        from IPython.core.error import UsageError

        statements, last_expression = _compile(shell, cell)
        namespaces = shell.user_global_ns, shell.user_ns
        try:
            options = parse_line(line, VIEW)
            is_quiet, views = options.pop("quiet", False), options.pop("view", False)
            recording, stop = start_enclosing(**options)
        except tracereel.TraceError as error:
            raise UsageError(str(error)) from None  # type: ignore[no-untyped-call, unused-ignore]
        try:
            exec(statements, *namespaces)
            return eval(last_expression, *namespaces) if last_expression else None
        finally:
            stop()
            if recording._absolute_path and recording.path:  # Else no file was written.
                if not is_quiet:
                    _report(recording.path)
                if views:
                    _display(recording.path)

    shell.register_magic_function(magic, "cell", "tracereel")


def _compile(shell: Any, cell: str) -> tuple[CodeType, CodeType | None]:
    """The cell's code, and apart from it that of a last expression, whose value is shown."""
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source)  # so that tracebacks can show its lines
    module = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = None
    if module.body and isinstance(module.body[-1], ast.Expr):
        last = shell.compile(ast.Expression(module.body.pop().value), name, "eval")
    return shell.compile(module, name, "exec"), last


def _display(path: str) -> None:
    from IPython.display import display

    with tracereel.open(path) as trace:
        display(trace)  # type: ignore[no-untyped-call, unused-ignore]


def _report(path: str) -> None:
    with tracereel.open(path) as trace:
        for line in answer_lines(trace):
            print(printable(line))
        for reason in sorted(set(trace.losses["reason"].to_pylist())):
            print(printable(f"The trace has a gap: {reason}."))
    print(printable(f"Recorded into {path}. Next: tracereel.open({path!r})"))
