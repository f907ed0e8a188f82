"""Scenes with sampled allocations."""

from explain.scenes import Scene

MB = 10**6


class MemoryScene(Scene):
    def __init__(self, **options):
        super().__init__(options=options or {"allocations": True})
        self._blocks = []

    def allocate(self, size, *stack, line=7, weight=None, merged=(0, 0)):
        """`stack` has functions, innermost first. Returns the block, for `free`."""
        id_ = len(self._blocks)
        sites = [self._sites[function] for function in stack]
        self._add("stacks", id=id_, stack=sites, lines=[line] * len(sites))
        block = {"track": self.track, "pool": "heap", "start_ns": self.now, "freed": False}
        block |= {"address": 4096 + id_, "size": size, "weight_bytes": weight or size}
        block |= {"stack_id": id_ if stack else None}
        self._blocks.append(block | {"merged_bytes": merged[0], "merged_count": merged[1]})
        return self._blocks[-1]

    def free(self, block):
        block |= {"freed": True, "dur_ns": self.now - block["start_ns"]}

    def measure(self, resident_bytes):
        if "leak.py" not in self._tracks:
            self._tracks["leak.py"] = id_ = len(self._tracks)
            self._add("tracks", id=id_, kind="process", name="leak.py", pid=1)
        track = self._tracks["leak.py"]
        self._add("counters", track=track, name="rss", ts_ns=self.now, value=float(resident_bytes))

    def open(self, path="scene.reel"):
        blocks, self._blocks = self._blocks, []
        for block in blocks:
            self._add("allocations", **{"dur_ns": self.now - block["start_ns"]} | block)
        return super().open(path)
