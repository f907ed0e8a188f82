"""Chrome's trace event JSON, as PyTorch, VizTracer, compilers and browsers write it."""

from tracereel._util.files import mapped_file
from tracereel.formats._chrome.outline import find_events


def recognises(path: str, head: bytes) -> bool:
    if not head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
        return False
    with mapped_file(path) as data:
        return find_events(data) is not None
