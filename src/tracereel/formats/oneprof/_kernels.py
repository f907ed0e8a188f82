"""What results and reports share: sub-devices as tracks, and kernels as sites."""

import re

from tracereel._model.rows import Row

_SHAPE = re.compile(r"\[SIMD(\d{1,9}|_ANY) \{([\d; ]{1,99})\} \{([\d; ]{1,99})\}\]$", re.ASCII)


def launch_shape(name: str) -> Row:
    """The SIMD width and the sizes that oneprof appends to a kernel's name, as a zone's args."""
    if not (found := _SHAPE.search(name)):
        return {}
    groups, size = ([int(n) for n in re.findall(r"\d+", sizes)] for sizes in found.group(2, 3))
    simd = None if found[1] == "_ANY" else int(found[1])
    return {"simd": simd, "groups": groups, "group_size": size}


def kernel_site(number: int, name: str) -> Row:
    return {"id": number, "name": name, "function": _SHAPE.sub("", name), "category": "kernel"}


def gpu_track(number: int, name: str, pid: int | None = None) -> Row:
    return {"id": number, "kind": "gpu", "name": name, "pid": pid}
