"""Scenes that can be played with some functions muted, and whole, which tells what is right."""

from contextlib import contextmanager

from explain.scenes import Scene
from sampled_scenes import SampledScene


class MutedScene(SampledScene):
    """Calls of the `muted` functions have no zones, unless they begin inside `on_trial`."""

    def __init__(self, muted=(), *arguments, has_samples=True, **metadata):
        self._muted, self._is_on_trial, self._has_samples = set(muted), False, has_samples
        super().__init__(*arguments, **metadata)

    @contextmanager
    def on_trial(self):
        self._is_on_trial = True
        yield
        self._is_on_trial = False

    @contextmanager
    def inside(self, function, ends=True, line=6):
        if function not in self._muted or self._is_on_trial:
            with super().inside(function, ends, line):
                yield
            return
        self.now += 1000  # As in a recorded call.
        with self.frame(function, line):
            yield
        self.now += 1000

    def brief(self, function, calls=1):
        """Calls of 2 microseconds, which no sample meets."""
        for _ in range(calls):
            with self.inside(function):
                pass

    def sample(self, *arguments, **fields):
        if self._has_samples:
            super().sample(*arguments, **fields)

    def _define_site(self, function, id_):
        self._site_is_muted = function in self._muted
        super()._define_site(function, id_)

    def _add(self, table, **row):
        muted = {"muted": self._site_is_muted or None} if table == "sites" else {}
        Scene._add(self, table, **row | muted)


def played(script, muted=(), path="muted.reel", **options):
    scene = MutedScene(muted, **options)
    script(scene)
    return scene.open(path)
