"""Scenes of a capture, in which calls were already running."""

from contextlib import ExitStack, contextmanager

import pyarrow as pa
from sampled_scenes import SampledScene

import tracereel
from tracereel._model.schemas import with_columns
from tracereel._model.wrapper import SourceWrapper
from tracereel.formats._registry import writer_for


class CapturedScene(SampledScene):
    def __init__(self):
        super().__init__("the program ran on", None)
        self._trace.metadata["ending"]["clean"] = True
        #: By track, site and start: whether the call returned.
        self._earlier = {}

    @contextmanager
    def already_in(self, *functions, returns=False):
        """Outermost first."""
        start, track = self.now, self.track
        sites = [self._sites[function] for function in functions]
        self._earlier |= {(track, site, start): returns for site in sites}
        for site in () if returns else sites:  # Of equal zones, the first is the outer one.
            self._trace.add("zones", (track, site, None, start, None))
        with ExitStack() as frames:
            for function in functions:
                frames.enter_context(self.frame(function))
            yield
        self._end = max(self._end, self.now)
        for site in sites if returns else ():
            self._trace.add("zones", (track, site, None, start, self.now - start))

    def waits(self, thread, *functions, reason="lock", ms=2000):
        """A thread that is in one wait throughout."""
        self.on(thread, 0)
        with self.already_in(*functions):
            self.wait(ms, reason=reason)

    @contextmanager
    def without_probe(self, pid=1):
        start = self.now
        yield
        reason = f"process {pid} has only samples, since it is stopped"
        self._add("losses", start_ns=start, end_ns=self.now, reason=reason)

    def open(self, path="scene.reel"):
        self._trace.track_ends = dict.fromkeys(self._tracks.values(), self._end)
        writer_for(path, None, {})(_Marked(self._trace, self._earlier), path)
        return tracereel.open(path, strict=True)


class _Marked(SourceWrapper):
    def __init__(self, source, earlier):
        super().__init__(source, ["zones"])
        self._earlier = earlier

    def read_changed(self, table, window):
        for batch in self._source.batches(table, window):
            args, finished = [], []
            for zone in batch.to_pylist():
                returned = self._earlier.get((zone["track"], zone["site"], zone["start_ns"]))
                mark = f'{{"began_earlier": true, "returned": {str(returned).lower()}}}'
                args.append(None if returned is None else mark)
                finished.append(zone["finished"] and returned is None)
            args = pa.array(args, batch.schema.field("args").type)
            yield with_columns(batch, args=args, finished=pa.array(finished))
