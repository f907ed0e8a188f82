"""Picking from each stack the few frames that a finding speaks of."""

cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t


# As `FrameKind` and `Setting`, and the rows of `picked`, in reducing.py and spots.py.
cdef enum:
    OWN, LIBRARY, KNOWN_WAIT, SERVER, IMPORT, HIDDEN, SYSTEM_NATIVE, OTHER_NATIVE

cdef enum:
    IN_KNOWN_WAIT = 1
    IN_IMPORT = 2

cdef enum:
    SITE, LINE, CALLEE, LEAF, NATIVE, EXTENSION, SETTING


@cython.boundscheck(False)
@cython.wraparound(False)
def pick_frames(
    const int64_t[::1] offsets,
    const int32_t[::1] sites,
    const int32_t[::1] lines,
    const int8_t[::1] kinds,
    int32_t[:, ::1] picked,
):
    """Fill a column of `picked` for each stack. Only its frames up to own code are read."""
    cdef Py_ssize_t row, frame
    cdef int32_t site, own, line, callee, leaf, native, extension, setting
    cdef int8_t kind
    with nogil:
        for row in range(offsets.shape[0] - 1):
            own = callee = leaf = native = extension = -1
            line = setting = 0
            for frame in range(offsets[row], offsets[row + 1]):
                site = sites[frame]
                if not 0 <= site < kinds.shape[0]:
                    continue
                kind = kinds[site]
                if kind >= SYSTEM_NATIVE:
                    if leaf < 0 and native < 0:
                        native = site
                    if leaf < 0 and extension < 0 and kind == OTHER_NATIVE:
                        extension = site
                    continue
                if leaf < 0:
                    leaf = site
                if kind == OWN:
                    own, line = site, lines[frame]
                    break
                if kind == IMPORT:
                    setting |= IN_IMPORT
                if kind == IMPORT or kind == SERVER:
                    break
                if kind == KNOWN_WAIT:
                    setting |= IN_KNOWN_WAIT
                if kind != HIDDEN:
                    callee = site
            picked[SITE, row], picked[LINE, row] = own, line
            picked[CALLEE, row] = callee if own >= 0 else -1
            picked[LEAF, row], picked[SETTING, row] = leaf, setting
            picked[NATIVE, row], picked[EXTENSION, row] = native, extension
