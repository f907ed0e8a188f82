"""Recordings written by hand, so that every time in a finding follows from arithmetic."""

from contextlib import contextmanager

import tracereel
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._model.schemas import SCHEMAS
from tracereel._util.ids import Interner
from tracereel.formats._registry import writer_for

MS = 10**6
ORIGIN = 5_000 * MS
LIBRARY = "/env/lib/python3.11"


class Scene:
    """A function is named "own_function", or "package/module:function" if it is a library's."""

    def __init__(self, ending="exit status 0", returncode=0, **metadata):
        self._trace = TraceBuilder("scene")
        clean = returncode in (0, -2)
        self._trace.metadata = {
            "python": "3.11.7",
            "ending": {"clean": clean, "how": ending, "returncode": returncode},
            **metadata,
        }
        self._sites = Interner(on_new=self._define_site)
        self._tracks = Interner(on_new=self._define_track)
        self._requests = self._end = 0
        self.now, self.track, self.request = ORIGIN, self._tracks["MainThread"], None

    def on(self, thread, at_ms=None):
        self.track = self._tracks[thread]
        self.now = self.now if at_ms is None else ORIGIN + at_ms * MS

    def wait(self, ms):
        self.now += round(ms * MS)

    def call(self, function, ms=0):
        with self.inside(function):
            self.wait(ms)

    @contextmanager
    def inside(self, function, ends=True):
        """It spends a microsecond before its first callee, and one after its last."""
        start, track = self.now, self.track
        self.now += 1000
        yield
        self.now += 1000
        self._end = max(self._end, self.now)
        dur_ns = self.now - start if ends else None
        self._trace.add("zones", (track, self._sites[function], None, start, dur_ns))

    @contextmanager
    def row(self, table, **row):
        start, track = self.now, self.track
        yield
        times = {"start_ns": start, "dur_ns": self.now - start}
        self._add(
            table, **{"track": track, "finished": True, "request": self.request} | times | row
        )

    @contextmanager
    def serving(self, route, path, is_async=False, finished=True, status=None):
        self.request = self._requests = self._requests + 1
        fields = {"id": self.request, "name": route, "text": path, "finished": finished}
        with self.row("requests", status=status, **fields):
            if is_async:
                yield
            else:
                with self.row("request_work"):
                    yield
        self.request = None

    @contextmanager
    def step(self):
        """One step of the event loop, for the request that is being served if there is one."""
        with self.inside("asyncio/events:Handle._run"):
            if self.request is None:
                yield
            else:
                with self.row("request_work", task=1):
                    yield

    def query(self, statement, ms, line=7):
        place = {"file": "/app/app.py", "line": line}
        with self.inside("orm/session:execute"), self.row("queries", name=statement, **place):
            self.wait(ms)

    @contextmanager
    def importing(self, module):
        with self.inside("<frozen importlib._bootstrap>:_find_and_load"):  # noqa: SIM117
            with self.row("imports", name=module, file="/app/app.py", line=2):
                yield

    def open(self, path="scene.reel"):
        self._trace.track_ends = dict.fromkeys(self._tracks.values(), self._end)
        writer_for(path, None, {})(self._trace, path)
        return tracereel.open(path, strict=True)

    def explain(self, *arguments, **options):
        return self.open().explain(*arguments, **options).to_pylist()

    def _add(self, table, **row):
        self._trace.add(table, tuple(map(row.get, SCHEMAS[table].names)))

    def _define_track(self, name, id_):
        """A name such as "process 2: MainThread" is that of another process's thread."""
        pid = int(name[8]) if name.startswith("process ") else 1
        name = name.rpartition(": ")[2]
        self._add("tracks", id=id_, kind="thread", name=name, pid=pid, tid=100 + id_)

    def _define_site(self, function, id_):
        if function.startswith("gc generation"):
            self._add("sites", id=id_, name=function, category="gc")
            return
        module, _, name = function.rpartition(":")
        file = module if module.startswith(("<", "/")) else f"{LIBRARY}/{module}.py"
        place = {"file": file if module else "/app/app.py", "line": 5}
        self._add("sites", id=id_, name=name, function=name, **place)


def of_kind(findings, kind):
    return [finding for finding in findings if finding["kind"] == kind]


def in_ms(finding, column="at_stake_ns"):
    return round(finding[column] / MS)
