"""The machine code of detour.h."""

cdef extern from "tracereel/_collector/attach/detour.h":
    const char *detour_start
    size_t detour_size()
    bint has_xsave()

#: Up to its table. It is empty on a processor for which there is none.
CODE = detour_start[:detour_size()]
HAS_XSAVE = has_xsave()
