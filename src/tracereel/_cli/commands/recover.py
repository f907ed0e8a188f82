"""`tracereel recover`."""

import warnings

from tracereel._cli import options
from tracereel._cli.kept import Scope
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import open_trace
from tracereel._errors import TraceWarning, UsageError
from tracereel._util.wording import counted, printable

ARGUMENTS = (
    Argument("trace", "TRACE", "A .reel file."),
    options.output("Where to write the result."),
)


def recover(trace: str, output: str | None = None) -> None:
    """Without -o, an interrupted recording is finished under its own name. Any other file is left
    as it is, and the result is NAME.recovered.reel."""
    from tracereel._collector.recovery import recover as recovery
    from tracereel.formats._reel._reader import ReelSource

    with (
        warnings.catch_warnings(action="ignore", category=TraceWarning),  # Faults are listed below.
        open_trace(trace, mention_losses=False) as opened,
    ):
        source = opened._source
        if not isinstance(source, ReelSource):
            raise UsageError(
                f"{trace}: only a .reel is recovered; `convert` saves the sound parts of others"
            )
        result = recovery.recover(source.path, trace, output)
    if result.path is None:
        print(printable(f"{trace}: whole already; there is nothing to recover"))
        return
    for fault in result.faults:
        print(printable(f"{trace}: {fault['reason']}"))
    with open_trace(result.path, scope=Scope.NONE_LEFT_OUT) as recovered:
        zones = counted(recovered._row_count("zones"), "zone")
    chunks, pools = counted(result.kept_chunks, "sound chunk"), counted(result.used_pools, "pool")
    print(printable(f"Wrote {result.path}: {zones}, from {chunks} and {pools}."))
