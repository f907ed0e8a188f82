CODE: bytes
HAS_XSAVE: bool
