"""easy_profiler's files and its protocol. The collector imports `layout` and `protocol` alone."""

import re

from tracereel.formats._easy_profiler import layout

#: cProfile's dumps are also called .prof, and are recognised so that the error can say so. One is
#: a marshalled dict whose first key is a triple, or that is empty.
CPROFILE_DUMP = re.compile(rb"[{\xfb]([)\xa9(\xa8]\x03|0\Z)")


def recognises(path: str, head: bytes) -> bool:
    signatures = (layout.SIGNATURE, layout.SIGNATURE[::-1])
    return head.startswith(signatures) or layout.is_of_2016(head) or bool(CPROFILE_DUMP.match(head))
