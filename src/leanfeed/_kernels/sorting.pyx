"""A radix sort. For the row numbers of a wave it is several times faster than NumPy's."""

import numpy as np

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

cdef enum:
    MOST_DIGIT_BITS = 12
    PAGE_BITS = 7
    PAGE = 1 << PAGE_BITS


cdef inline int _bit_length(uint64_t value) noexcept nogil:
    cdef int bits = 0
    while value:
        bits, value = bits + 1, value >> 1
    return bits


cdef void _sort_by_digit(const uint64_t *source, uint64_t *target, int64_t count, int shift, int bits) noexcept nogil:
    cdef int64_t starts[1 << MOST_DIGIT_BITS]
    cdef int64_t i, total = 0
    cdef uint64_t mask = (<uint64_t>1 << bits) - 1, digit
    memset(starts, 0, sizeof(int64_t) << bits)
    for i in range(count):
        starts[(source[i] >> shift) & mask] += 1
    for i in range(1 << bits):
        starts[i], total = total, total + starts[i]
    for i in range(count):
        digit = (source[i] >> shift) & mask
        target[starts[digit]] = source[i]
        starts[digit] += 1


cdef bint _sort_dense(const int64_t *values, int64_t count, int64_t least, int64_t pages, int64_t *ordered, int64_t *places) noexcept nogil:
    # Distinct values in long runs, as a shuffle's are: each has a cell in the pages that have any.
    cdef uint32_t *page_at = <uint32_t *>calloc(pages, sizeof(uint32_t))
    cdef uint32_t *cells = <uint32_t *>ordered
    cdef int64_t i, page, used = 0, done = 0, value, cell
    if page_at == NULL:
        return False
    for i in range(count):
        page_at[values[i] - least >> PAGE_BITS] = True
    for page in range(pages):
        if page_at[page]:
            used += 1
            page_at[page] = used
    if used * PAGE <= 2 * count:
        memset(cells, 0, used * PAGE * sizeof(uint32_t))
        for i in range(count):
            value = values[i] - least
            cells[(page_at[value >> PAGE_BITS] - 1) * PAGE + (value & PAGE - 1)] = i + 1
        for page in range(pages):
            for i in range(PAGE if page_at[page] else 0):
                cell = cells[(page_at[page] - 1) * PAGE + i]
                if cell:
                    places[done] = (page * PAGE + i) << 24 | cell - 1
                    done += 1
    free(page_at)
    for i in range(done):
        ordered[i], places[i] = (places[i] >> 24) + least, places[i] & 0xFFFFFF
    return done == count


def in_order(const int64_t[::1] values):
    """Non-negative values in ascending order, and where each came from. Equal ones keep order."""
    cdef int64_t count = values.shape[0], i, least, most
    result = np.empty(count, np.int64), np.empty(count, np.int64)
    if count == 0:
        return result
    cdef int64_t[::1] ordered = result[0], places = result[1]
    cdef bint ascending = True
    with nogil:
        least = most = values[0]
        for i in range(1, count):
            least, most = min(least, values[i]), max(most, values[i])
            ascending &= values[i - 1] <= values[i]
    cdef int64_t pages = (most - least >> PAGE_BITS) + 1
    cdef bint is_done = False
    if not ascending and pages <= count < 1 << 24:
        with nogil:
            is_done = _sort_dense(&values[0], count, least, pages, &ordered[0], &places[0])
    if is_done:
        return result
    cdef int place_bits = _bit_length(count), bits = _bit_length(most - least)
    if bits + place_bits > 64:
        order = np.argsort(values, kind="stable")
        return np.asarray(values)[order], order

    # Each value carries its place in its low bits, back and forth between the two results.
    cdef int digit_bits = max(4, min(MOST_DIGIT_BITS, place_bits))
    cdef int digit, digits = 0 if ascending else (bits + digit_bits - 1) // digit_bits
    cdef uint64_t *source = <uint64_t *>&ordered[0]
    cdef uint64_t *target = <uint64_t *>&places[0]
    cdef uint64_t packed
    with nogil:
        for i in range(count):
            source[i] = <uint64_t>(values[i] - least) << place_bits | <uint64_t>i
        for digit in range(digits):
            digit_bits = (bits + digits - 1) // digits
            _sort_by_digit(source, target, count, place_bits + digit * digit_bits, digit_bits)
            source, target = target, source
        for i in range(count):
            packed = source[i]
            ordered[i] = <int64_t>(packed >> place_bits) + least
            places[i] = <int64_t>(packed & ((<uint64_t>1 << place_bits) - 1))
    return result
