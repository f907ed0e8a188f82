"""Tracy's captures. `container` is public: the block compression around a capture's payload."""

__all__ = ["container"]

_MAGIC = b"tr\xfdP"
#: Those of Tracy before 0.11, for LZ4 and for zstd.
_LEGACY_MAGICS = (b"tlZ\x04", b"tZst")


def recognises(path: str, head: bytes) -> bool:
    return head.startswith((_MAGIC, *_LEGACY_MAGICS))
