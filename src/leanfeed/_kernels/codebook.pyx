"""A hash table from byte strings to codes, a tenth the size of a dict of them."""

import mmap

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef extern from *:
    void __builtin_prefetch(const void*) noexcept nogil

cdef enum:
    RUN = 32  # cells that are hashed ahead, so that their slots are on the way from memory


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    value = (value ^ value >> 32) * 0xD6E8FEB86659FD93ULL
    value = (value ^ value >> 32) * 0xD6E8FEB86659FD93ULL
    return value ^ value >> 32


cdef inline uint64_t hash_of(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    """Hashed categories are stored, so this function can never change."""
    cdef uint64_t state = (<uint64_t> size + 1) * 0x9E3779B97F4A7C15ULL, word
    cdef Py_ssize_t at
    while size > 8:
        word = 0
        for at in range(8):
            word |= <uint64_t> text[at] << 8 * at
        state = mix(state ^ word)
        text += 8
        size -= 8
    word = 0
    for at in range(size):
        word |= <uint64_t> text[at] << 8 * at
    return mix(state ^ word)


cdef int check(const uint8_t[::1] text, const int32_t[:] starts, const int32_t[:] ends) except -1:
    cdef Py_ssize_t row
    cdef bint outside = starts.shape[0] != ends.shape[0]
    with nogil:
        for row in range(0 if outside else starts.shape[0]):
            outside |= (starts[row] < 0) | (starts[row] > ends[row]) | (ends[row] > text.shape[0])
    if outside:
        raise ValueError("a cell lies outside its buffer")
    return 0


def hash_cells(const uint8_t[::1] text, const int32_t[:] starts, const int32_t[:] ends):
    cdef Py_ssize_t row
    check(text, starts, ends)
    hashes = np.empty(starts.shape[0], np.uint64)
    cdef uint64_t[::1] out = hashes
    with nogil:
        for row in range(starts.shape[0]):
            out[row] = hash_of(&text[0] + starts[row], ends[row] - starts[row])
    return hashes


cdef struct Slot:
    uint32_t tag  # the hash's low bits
    int32_t code  # 0 for a free slot


cdef class Codebook:
    cdef uint64_t[::1] slots
    cdef uint8_t[::1] _text
    cdef int64_t[::1] _offsets, _counts
    cdef Py_ssize_t size
    cdef object reserve

    def __init__(self, reserve=None):
        self.slots = np.zeros(32, np.uint64)
        self._text = np.empty(128, np.uint8)
        self._offsets = np.zeros(17, np.int64)
        self._counts = np.zeros(16, np.int64)
        self.reserve = reserve

    def __len__(self):
        return self.size

    @property
    def nbytes(self):
        return self.slots.nbytes + self._text.nbytes + self._offsets.nbytes + self._counts.nbytes

    @property
    def text(self):
        return np.asarray(self._text)[: self._offsets[self.size]]

    @property
    def offsets(self):
        return np.asarray(self._offsets)[: self.size + 1]

    @property
    def counts(self):
        return np.asarray(self._counts)[: self.size]

    def values(self):
        return [
            (<char*> &self._text[0])[self._offsets[code] : self._offsets[code + 1]]
            for code in range(self.size)
        ]

    def encode(
        self, const uint8_t[::1] text, const int32_t[:] starts, const int32_t[:] ends, bint add=True
    ):
        cdef Py_ssize_t row, run, first, size, rows = starts.shape[0]
        cdef uint32_t[RUN] tags
        cdef const uint8_t* base = &text[0]
        cdef Slot* slot
        check(text, starts, ends)
        codes = np.zeros(rows, np.int32)
        cdef int32_t[::1] out = codes
        with nogil:
            for run in range((rows + RUN - 1) // RUN):
                first = run * RUN
                for row in range(first, min(first + RUN, rows)):
                    tags[row - first] = <uint32_t> hash_of(
                        base + starts[row], ends[row] - starts[row]
                    )
                    __builtin_prefetch(&self.slots[tags[row - first] & (self.slots.shape[0] - 1)])
                for row in range(first, min(first + RUN, rows)):
                    size = ends[row] - starts[row]
                    if size == 0:
                        continue
                    slot = self.find(tags[row - first], base + starts[row], size)
                    if add and slot.code == 0:
                        slot = self.insert(tags[row - first], base + starts[row], size)
                    if add:
                        self._counts[slot.code - 1] += 1
                    out[row] = slot.code if slot.code else -1
        return codes

    cdef inline Slot* find(self, uint32_t tag, const uint8_t* text, Py_ssize_t size) noexcept nogil:
        cdef Slot* slots = <Slot*> &self.slots[0]
        cdef Py_ssize_t mask = self.slots.shape[0] - 1, at = tag & mask
        cdef int64_t start
        while slots[at].code:
            if slots[at].tag == tag:
                start = self._offsets[slots[at].code - 1]
                if self._offsets[slots[at].code] - start == size:
                    if memcmp(&self._text[start], text, size) == 0:
                        break
            at = (at + 1) & mask
        return slots + at

    cdef Slot* insert(self, uint32_t tag, const uint8_t* text, Py_ssize_t size) except NULL nogil:
        cdef int64_t start = self._offsets[self.size]
        cdef Slot* slot
        if (
            self.size == self._counts.shape[0]
            or start + size > self._text.shape[0]
            or 4 * self.size >= 3 * self.slots.shape[0]
        ):
            with gil:
                self.grow(start + size)
        memcpy(&self._text[start], text, size)
        slot = self.find(tag, text, size)
        self.size += 1
        self._offsets[self.size] = start + size
        slot.tag, slot.code = tag, <int32_t> self.size
        return slot

    cdef grow(self, Py_ssize_t text_size):
        cdef Slot* old = <Slot*> &self.slots[0]
        cdef Slot* new
        cdef uint64_t[::1] slots
        cdef Py_ssize_t at, target, mask = 2 * self.slots.shape[0] - 1
        if self.size == 2**31 - 1:
            raise OverflowError("codes have 31 bits")
        if text_size > self._text.shape[0]:
            self._text = self.longer(self._text, text_size * 3 // 2)
        if self.size == self._counts.shape[0]:
            self._offsets = self.longer(self._offsets, self.size * 3 // 2 + 1)
            self._counts = self.longer(self._counts, self.size * 3 // 2)
        if 4 * self.size >= 3 * self.slots.shape[0]:
            slots = self.longer(self.slots[:0], mask + 1)
            new = <Slot*> &slots[0]
            for at in range(self.slots.shape[0]):
                if old[at].code:
                    target = old[at].tag & mask
                    while new[target].code:
                        target = (target + 1) & mask
                    new[target] = old[at]
            self.slots = slots

    cdef longer(self, values, Py_ssize_t length):
        old = np.asarray(values)
        if self.reserve is not None:
            self.reserve(length * old.itemsize)
        new = mapped_zeros(length, old.dtype)
        new[: len(old)] = old
        return new


cdef mapped_zeros(Py_ssize_t length, dtype):
    """Large arrays get pages of their own, which the system takes back once they are outgrown."""
    if length * dtype.itemsize < 1 << 17:
        return np.zeros(length, dtype)
    return np.frombuffer(mmap.mmap(-1, length * dtype.itemsize, mmap.MAP_PRIVATE), dtype)
