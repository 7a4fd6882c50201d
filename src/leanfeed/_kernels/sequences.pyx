"""Chooses which sequences go together, in a batch or in a packed row."""

import numpy as np

from libc.stdint cimport int64_t


def cut_by_cells(const int64_t[::1] widths, int64_t cells):
    """Sizes of the consecutive batches whose rows times their greatest width stay in `cells`."""
    cdef int64_t i, rows = 0, widest = 1
    sizes = []
    for i in range(widths.shape[0]):
        if rows and (rows + 1) * max(widest, widths[i]) > cells:
            sizes.append(rows)
            rows, widest = 0, 1
        rows, widest = rows + 1, max(widest, widths[i])
    return np.array(sizes + [rows] * (rows > 0), np.int64)


def fill_rows(const int64_t[:, ::1] lengths, int64_t capacity, int64_t look):
    """Pack sequences, with a length for each field, into rows. Gives their order and rows' sizes.

    The next sequence goes in while it fits and the fields have equal room. Otherwise the best of
    the next `look` does: the one that evens the fields out, or at a row's end, that fills it.
    """
    cdef int64_t count = lengths.shape[0], fields = lengths.shape[1]
    order_array = np.arange(count, dtype=np.int64)
    cdef int64_t[::1] order = order_array, room = np.full(fields, capacity, np.int64)
    cdef int64_t head = 0, row_start = 0, i, f, left, least, most, total, score, best, best_score
    cdef bint ending
    sizes = []
    while head < count:
        best, best_score, ending = -1, 0, False
        for i in range(head, min(head + look, count)):
            least, most, total = capacity, 0, 0
            for f in range(fields):
                left = room[f] - lengths[order[i], f]
                least, most, total = min(least, left), max(most, left), total + left
            if i == head:
                ending = least < 0
            if least < 0:
                continue
            score = total + most - least if ending else most - least
            if best < 0 or score < best_score:
                best, best_score = i, score
            if i == head and score * 64 <= capacity:
                break
        if best < 0 and head == row_start:
            raise ValueError("a sequence is longer than a row")
        if best < 0:
            sizes.append(head - row_start)
            row_start, room[:] = head, capacity
            continue
        order[head], order[best] = order[best], order[head]
        for f in range(fields):
            room[f] -= lengths[order[head], f]
        head += 1
    return order_array, np.array(sizes + [count - row_start] * (count > 0), np.int64)
