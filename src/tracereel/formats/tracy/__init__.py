"""Tracy's captures. `container` is public: the block compression around a capture's payload."""

__all__ = ["container"]


def recognises(path: str, head: bytes) -> bool:
    return head.startswith((b"tr\xfdP", b"tlZ\x04", b"tZst"))
