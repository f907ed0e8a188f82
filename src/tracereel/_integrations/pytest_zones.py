"""The hooks that pytest gets while it is being recorded."""

import shlex
from collections.abc import Generator
from typing import Any

import pytest

import tracereel

_HookWrapper = Generator[None, object, object]


class Zones:
    """A zone for each test, and inside it one for each phase."""

    def __init__(self) -> None:
        self._test: tracereel.zone | None = None
        self._phases = {
            name: tracereel.zone(name, category="pytest", file="pytest", line=0)
            for name in ("collect", "setup", "call", "teardown")
        }

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> _HookWrapper:
        file, line, _ = item.location
        line = 0 if line is None or line < 0 else line + 1
        with tracereel.zone(item.nodeid, category="test", file=file, line=line) as self._test:
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> _HookWrapper:
        with self._phases["collect"]:
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _HookWrapper:
        return (yield from self._phase("setup", item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _HookWrapper:
        return (yield from self._phase("call", item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _HookWrapper:
        return (yield from self._phase("teardown", item))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        outcome: str = report.outcome
        if hasattr(report, "wasxfail"):
            outcome = "xpassed" if report.passed else "xfailed"
        if self._test and report.when == "call":
            self._test.text(outcome)
        elif self._test and outcome != "passed":
            self._test.text(f"{outcome} in {report.when}")

    def _phase(self, name: str, item: pytest.Item) -> _HookWrapper:
        with self._phases[name] as phase:
            phase.text(item.nodeid)
            return (yield)


class Summary:
    """Says at the end of pytest's output how to read the recording."""

    def __init__(self, recording: tracereel.Recording) -> None:
        self._recording = recording

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        path = shlex.quote(str(self._recording.path))
        terminalreporter.write_sep("-", f"recorded: tracereel stats {path} --match :: --sort total")
