"""A hash table from byte strings to codes, a fraction of the size of a dict of them."""

import mmap

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef extern from "vectors.h":
    uint64_t load_word(const uint8_t*) noexcept nogil
    void __builtin_prefetch(const void*) noexcept nogil

cdef enum:
    RUN = 32  # cells that are hashed ahead, so that their slots are on the way from memory


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    value = (value ^ value >> 32) * 0xD6E8FEB86659FD93ULL
    value = (value ^ value >> 32) * 0xD6E8FEB86659FD93ULL
    return value ^ value >> 32


cdef inline uint64_t first_word(
    const uint8_t* text, Py_ssize_t size, const uint8_t* limit
) noexcept nogil:
    """The first eight bytes of a cell, or all of a shorter one. `limit` ends its buffer."""
    cdef uint64_t word = 0
    cdef Py_ssize_t at
    if size and limit - text >= 8:
        return load_word(text) & ~0ULL >> 8 * (8 - min(size, 8))
    for at in range(size):
        word |= <uint64_t> text[at] << 8 * at
    return word


cdef inline uint64_t hash_of(const uint8_t* text, Py_ssize_t size, const uint8_t* limit) noexcept nogil:
    """Hashed categories are stored, so this function can never change."""
    cdef uint64_t state = (<uint64_t> size + 1) * 0x9E3779B97F4A7C15ULL
    while size > 8:
        state = mix(state ^ load_word(text))
        text += 8
        size -= 8
    return mix(state ^ first_word(text, size, limit))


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
    cdef const uint8_t* base = &text[0]
    check(text, starts, ends)
    hashes = np.empty(starts.shape[0], np.uint64)
    cdef uint64_t[::1] out = hashes
    with nogil:
        for row in range(starts.shape[0]):
            out[row] = hash_of(base + starts[row], ends[row] - starts[row], base + text.shape[0])
    return hashes


cdef struct Slot:
    uint64_t word  # the value's start, so that a short one is never looked up in the text
    uint32_t tag  # 28 bits of its hash, under its size up to 15
    int32_t code  # 0 for a free slot


cdef struct Key:
    const uint8_t* text
    Py_ssize_t size
    uint64_t word
    uint32_t tag


cdef inline Key key_of(const uint8_t* text, Py_ssize_t size, const uint8_t* limit) noexcept nogil:
    cdef uint32_t tag = hash_of(text, size, limit) & 0x0FFFFFFF | min(size, 15) << 28
    return Key(text, size, first_word(text, size, limit), tag)


@cython.final
cdef class Codebook:
    cdef uint64_t[::1] memory
    cdef Slot* slots
    cdef Py_ssize_t capacity
    cdef uint8_t[::1] _text
    cdef int64_t[::1] _offsets, _counts
    cdef Py_ssize_t size
    cdef object reserve

    def __init__(self, reserve=None):
        self.capacity = 64
        self.memory = np.zeros(2 * self.capacity, np.uint64)
        self.slots = <Slot*> &self.memory[0]
        self._text = np.empty(128, np.uint8)
        self._offsets = np.zeros(17, np.int64)
        self._counts = np.zeros(16, np.int64)
        self.reserve = reserve

    def __len__(self):
        return self.size

    @property
    def nbytes(self):
        return self.memory.nbytes + self._text.nbytes + self._offsets.nbytes + self._counts.nbytes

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
        cdef Py_ssize_t row, run, cell, count, rows = starts.shape[0]
        cdef Key[RUN] keys
        cdef const uint8_t* limit = &text[0] + text.shape[0]
        cdef Slot* slot
        if ends.shape[0] != rows:
            raise ValueError("the buffers don't fit each other")
        codes = np.zeros(rows, np.int32)
        cdef int32_t[::1] out = codes
        with nogil:
            for run in range((rows + RUN - 1) // RUN):
                count = min(RUN, rows - run * RUN)
                for cell in range(count):
                    row = run * RUN + cell
                    if not 0 <= starts[row] <= ends[row] <= text.shape[0]:
                        raise ValueError("a cell lies outside its buffer")
                    keys[cell] = key_of(&text[0] + starts[row], ends[row] - starts[row], limit)
                    __builtin_prefetch(self.slots + (keys[cell].tag & (self.capacity - 1)))
                for cell in range(count):
                    if keys[cell].size:
                        slot = self.find(&keys[cell])
                        if add:
                            slot = slot if slot.code else self.insert(&keys[cell])
                            self._counts[slot.code - 1] += 1
                        out[run * RUN + cell] = slot.code if slot.code else -1
        return codes

    cdef inline Slot* find(self, Key* key) noexcept nogil:
        cdef Py_ssize_t at = key.tag & (self.capacity - 1)
        cdef Slot* slot = self.slots + at
        cdef int64_t start
        while slot.code:
            if slot.tag == key.tag and slot.word == key.word:
                if key.size <= 8:
                    break
                start = self._offsets[slot.code - 1]
                if self._offsets[slot.code] - start == key.size:
                    if memcmp(&self._text[start], key.text, key.size) == 0:
                        break
            at = (at + 1) & (self.capacity - 1)
            slot = self.slots + at
        return slot

    cdef Slot* insert(self, Key* key) except NULL nogil:
        cdef int64_t start = self._offsets[self.size]
        cdef Slot* slot
        if (
            self.size == self._counts.shape[0]
            or start + key.size > self._text.shape[0]
            or self.is_crowded()
        ):
            with gil:
                self.grow(start + key.size)
        memcpy(&self._text[start], key.text, key.size)
        slot = self.find(key)
        self.size += 1
        self._offsets[self.size] = start + key.size
        slot.word, slot.tag, slot.code = key.word, key.tag, <int32_t> self.size
        return slot

    cdef inline bint is_crowded(self) noexcept nogil:
        """A small table is kept sparse, since every collision costs a mispredicted branch."""
        return (16 if self.capacity < 1 << 14 else 4) * self.size >= 3 * self.capacity

    cdef grow(self, Py_ssize_t text_size):
        cdef Slot* slots
        cdef uint64_t[::1] memory
        cdef Py_ssize_t at, target, mask = 2 * self.capacity - 1
        if text_size > self._text.shape[0]:
            self._text = self.longer(self._text, text_size * 3 // 2)
        if self.size == self._counts.shape[0]:
            self._offsets = self.longer(self._offsets, self.size * 3 // 2 + 1)
            self._counts = self.longer(self._counts, self.size * 3 // 2)
        if self.is_crowded():
            if self.capacity == 1 << 28:
                raise OverflowError("a codebook holds at most 200 million values")
            memory = self.longer(self.memory[:0], 4 * self.capacity)
            slots = <Slot*> &memory[0]
            for at in range(self.capacity):
                if self.slots[at].code:
                    target = self.slots[at].tag & mask
                    while slots[target].code:
                        target = (target + 1) & mask
                    slots[target] = self.slots[at]
            self.memory, self.slots, self.capacity = memory, slots, mask + 1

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
