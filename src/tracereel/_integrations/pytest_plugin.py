"""`pytest --tracereel FILE`. Every run of pytest loads this module, so it does little."""

import sys

import pytest

import tracereel


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tracereel")
    group.addoption("--tracereel", metavar="FILE", help="Record the run into this .reel file.")
    group.addoption(
        "--tracereel-options",
        metavar="OPTIONS",
        default="",
        help="Options of `tracereel record`, as in --tracereel-options='--include app --gc'.",
    )


def pytest_configure(config: pytest.Config) -> None:
    path = config.getoption("tracereel")
    if not path:
        return
    if sys.platform != "linux":
        raise pytest.UsageError("--tracereel: recording needs Linux")
    from tracereel._cli.record_options import parse_line
    from tracereel._integrations.pytest_zones import Summary, Zones
    from tracereel._probe.recording import start_enclosing

    config.pluginmanager.register(Zones())
    if hasattr(config, "workerinput"):  # An xdist worker is recorded as a child.
        return
    try:
        options = parse_line(config.getoption("tracereel_options")) | {"path": path}
        is_quiet = options.pop("quiet", False)
        recording, stop = start_enclosing(**options)
    except tracereel.TraceError as error:
        raise pytest.UsageError(f"--tracereel: {error}") from error
    config.add_cleanup(stop)
    if not is_quiet:
        config.pluginmanager.register(Summary(recording))
