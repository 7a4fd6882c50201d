"""Cuts UTF-8 text into words or characters, without copying it."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    LETTER, SPACE, LEAD  # LEAD may start a space of several bytes

cdef uint8_t[256] SORTS
for byte in range(256):
    SORTS[byte] = (
        SPACE if byte < 128 and chr(byte).isspace() else
        LEAD if byte in (0xC2, 0xE1, 0xE2, 0xE3) else LETTER
    )


cdef inline int wide_space(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    """The bytes of the space beyond ASCII that `text` starts with, or 0."""
    cdef int point
    if text[0] == 0xC2:
        return 2 if size > 1 and text[1] in (0x85, 0xA0) else 0
    if size < 3:
        return 0
    point = (text[0] & 15) << 12 | (text[1] & 63) << 6 | text[2] & 63
    if 0x2000 <= point <= 0x200A or point in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
        return 3
    return 0


cdef inline Py_ssize_t word_edges(
    const uint8_t* text, Py_ssize_t at, Py_ssize_t end, int32_t* edges
) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int sort, before = SPACE, width
    while at < end:
        # Every place is written and few are kept, since a branch here would mostly be missed.
        edges[count] = <int32_t> at
        sort = SORTS[text[at]]
        if sort == LEAD:
            width = wide_space(text + at, end - at)
            sort = SPACE if width else LETTER
            at += max(width - 1, 0)
        count += sort ^ before
        before = sort
        at += 1
    edges[count] = <int32_t> end
    return count + (before == LETTER)


cdef inline Py_ssize_t character_edges(
    const uint8_t* text, Py_ssize_t at, Py_ssize_t end, int32_t* edges
) noexcept nogil:
    cdef Py_ssize_t count = 0
    while at < end:
        edges[count] = <int32_t> at
        at += 1
        while at < end and text[at] & 0xC0 == 0x80:
            at += 1
        edges[count + 1] = <int32_t> at
        count += 2
    return count


def split(
    const uint8_t[::1] text, const int32_t[:] starts, const int32_t[:] ends, bint characters=False
):
    cdef Py_ssize_t row, added, count = 0, size = 0, rows = starts.shape[0]
    if ends.shape[0] != rows:
        raise ValueError("starts and ends differ in length")
    for row in range(rows):
        if not 0 <= starts[row] <= ends[row] <= text.shape[0]:
            raise ValueError("a cell lies outside its buffer")
        size += ends[row] - starts[row]
    all_edges = np.empty((2 * size if characters else size + rows) + 1, np.int32)
    all_counts = np.empty(rows, np.int64)
    cdef int32_t[::1] edges = all_edges
    cdef int64_t[::1] counts = all_counts
    with nogil:
        for row in range(rows):
            if characters:
                added = character_edges(&text[0], starts[row], ends[row], &edges[count])
            else:
                added = word_edges(&text[0], starts[row], ends[row], &edges[count])
            counts[row] = added // 2
            count += added
    return all_edges[0:count:2], all_edges[1:count:2], all_counts
