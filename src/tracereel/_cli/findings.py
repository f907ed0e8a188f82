"""Findings as text for a terminal, and as Markdown."""

from collections.abc import Iterator, Sequence

from tracereel._cli.markdown import as_code, code_block
from tracereel._model.rows import Row
from tracereel._util.wording import duration


def finding_lines(findings: Sequence[Row]) -> Iterator[str]:
    """Each finding's sentence, with the numbers behind it and its command below."""
    for finding in findings:
        headline, *details = finding["text"].split("\n")
        yield headline
        yield from (f"  {line}" for line in (*details, finding["command"]))
        yield ""


def markdown_lines(findings: Sequence[Row]) -> Iterator[str]:
    """A trace's text stands only in code, where neither HTML nor a mention has a meaning."""
    for finding in findings:
        kind = finding["kind"].replace("_", " ")
        at_stake = f"{duration(finding['at_stake_ns'])} at stake"
        yield f"**{kind}**: {as_code(finding['name'])}, {at_stake}"
        yield ""
        yield code_block([*finding["text"].split("\n"), "", f"$ {finding['command']}"])
        yield ""
