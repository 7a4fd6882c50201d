"""Finds ragged rows by their lengths, which a store keeps in records of several rows."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    LENGTHS = 64  # in a record

RECORD_ROWS = LENGTHS


ctypedef fused length:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


def locate(const length[:, ::1] records, const int64_t[::1] rows, int64_t[::1] firsts, int64_t[::1] lengths):
    """The first item and the length of ascending rows, from the record of each run of them.

    A record is the first item of its `RECORD_ROWS` rows, in 8 bytes, and then their lengths.
    """
    cdef int64_t i, record = -1, number = -1, done = 0, within, head = 8 // sizeof(length)
    cdef uint64_t first = 0
    if records.shape[1] != head + LENGTHS or not rows.shape[0] == firsts.shape[0] == lengths.shape[0]:
        raise ValueError("the arrays don't match")
    with nogil:
        for i in range(rows.shape[0]):
            if rows[i] // LENGTHS != number:
                record, number, done = record + 1, rows[i] // LENGTHS, 0
                if record >= records.shape[0] or rows[i] < 0:
                    raise ValueError("a row has no record")
                memcpy(&first, &records[record, 0], 8)
            within = rows[i] % LENGTHS
            for done in range(done, within):
                first += records[record, head + done]
            done = within
            firsts[i], lengths[i] = first, records[record, head + within]
