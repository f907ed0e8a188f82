"""Scenes that also have samples, so that what samples give can be checked against their zones."""

from contextlib import contextmanager

from explain.scenes import MS, Scene


class SampledScene(Scene):
    """Each millisecond that a scene waits is one sample, of the functions that it is inside."""

    def __init__(self, *arguments, **metadata):
        super().__init__(*arguments, **{"sampling": {"interval_ns": MS}} | metadata)
        self._frames = {}
        #: The file and first line of functions that have real source code.
        self.places = {}

    @contextmanager
    def inside(self, function, ends=True, line=6):
        with super().inside(function, ends), self.frame(function, line):
            yield

    @contextmanager
    def frame(self, function, line=6):
        """A call that has no zone."""
        frames = self._frames.setdefault(self.track, [])
        frames.append([self._sites[function], line])
        yield
        frames.pop()

    def mark(self, name, function):
        return Scene.inside(self, (name, function))

    def at_line(self, line):
        self._frames[self.track][-1][1] = line

    def wait(self, ms, line=None, reason=None, holder=None, lock=None, timed=None, late_ms=0):
        """A holder is a thread, a function and a line. A wait with a reason is one row."""
        if line:
            self.at_line(line)
        fields = {"reason": reason, "lock": lock, "timed": timed}
        if holder:
            thread, function, fields["holder_line"] = holder
            fields["holder_track"] = thread and self._tracks[thread]
            fields["holder_site"] = self._sites[function]
        for count in [ms] if reason else [1] * ms:
            self.sample(self.now + MS // 2, count, late_ms, **fields)
            self.now += count * MS

    def sample(self, ts_ns, count=1, late_ms=0, **fields):
        """A sampler that was late gives the first sample that much more weight."""
        frames = self._frames.get(self.track, [])[::-1]
        fields |= {"stack": [site for site, _ in frames], "lines": [line for _, line in frames]}
        fields |= {"ts_ns": ts_ns, "last_ns": ts_ns + (count - 1) * MS, "count": count}
        is_waiting = fields.get("reason") is not None
        self._add(
            "samples",
            track=self.track,
            weight_ns=(count + late_ms) * MS,
            waiting=is_waiting,
            **fields,
        )

    def _define_site(self, function, id_):
        """A name such as "/lib/libz.so:inflate" is that of a native frame."""
        if isinstance(function, tuple):
            mark = dict(zip(("name", "function"), function, strict=True))
            self._add("sites", id=id_, file="/app/app.py", line=9, **mark)
            return
        if function in self.places:
            file, line = self.places[function]
            self._add("sites", id=id_, name=function, function=function, file=file, line=line)
            return
        library, _, name = function.rpartition(":")
        if ".so" in library:
            self._add("sites", id=id_, name=name, file=library, category="native")
        else:
            super()._define_site(function, id_)


def sampled_paths(trace, **part):
    """The milliseconds of each stack, written from its outermost function as "main > load"."""
    source = trace._part(part)
    names = source.table("sites")["name"].to_pylist()
    found = {}
    for row in source.table("samples").to_pylist():
        path = " > ".join(names[site] for site in reversed(row["stack"]))
        found[path] = found.get(path, 0) + row["weight_ns"] / MS
    return found
