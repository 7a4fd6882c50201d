"""Keyed arithmetic. Saved feed states and splits rely on every bit of it: never change a result."""

import numpy as np

from libc.stdint cimport int64_t, uint64_t

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


cdef inline uint64_t _mix(uint64_t key, uint64_t number) noexcept nogil:
    # SplitMix64's output number `number` from the seed `key`.
    cdef uint64_t z = key + (number + 1) * GOLDEN
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline int _bits(uint64_t count) noexcept nogil:
    cdef int bits = 4  # narrower networks mix badly
    while (<uint64_t>1 << bits) < count:
        bits += 1
    return bits


cdef inline int64_t _permute(uint64_t value, uint64_t count, int bits, uint64_t key) noexcept nogil:
    # A Feistel network on `bits` bits, applied again until the value is back below `count`.
    cdef int low_bits = bits // 2
    cdef uint64_t low_mask = (<uint64_t>1 << low_bits) - 1
    cdef uint64_t high_mask = (<uint64_t>1 << (bits - low_bits)) - 1
    cdef uint64_t low, high, turn
    while True:
        low, high = value & low_mask, value >> low_bits
        for turn in range(3):
            high = (high + _mix(key, low * 8 + turn)) & high_mask
            low = (low + _mix(key, high * 8 + turn + 4)) & low_mask
        value = high << low_bits | low
        if value < count:
            return <int64_t>value


def mix(uint64_t key, uint64_t number):
    return _mix(key, number)


def mix_each(uint64_t key, const int64_t[::1] numbers):
    result = np.empty(numbers.shape[0], np.uint64)
    cdef uint64_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            out[i] = _mix(key, <uint64_t>numbers[i])
    return result


def permute(uint64_t key, const int64_t[::1] numbers, int64_t count):
    """Where a keyed permutation of `range(count)` sends each of `numbers`."""
    result = np.empty(numbers.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef int bits = _bits(count)
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            out[i] = _permute(numbers[i], count, bits, key)
    return result


def visited_blocks(uint64_t key, const int64_t[::1] stretches, int64_t visit, int64_t blocks):
    """The block that each stretch is in on its `visit`th. The short block comes last."""
    result = np.full(stretches.shape[0], visit, np.int64)
    cdef int64_t[::1] out = result
    cdef int bits = _bits(blocks)
    cdef Py_ssize_t i
    if visit < blocks:
        for i in range(stretches.shape[0]):
            out[i] = _permute(visit, blocks, bits, _mix(key, stretches[i]))
    return result


cdef enum:
    TOGETHER = 8  # lanes, which fill a cache line of each step


def shuffle_lanes(
    int64_t[:, ::1] out,
    uint64_t key,
    int64_t first_lane,
    int64_t skip,
    int64_t every,
    const int64_t[:, ::1] starts,
    const int64_t[:, ::1] sizes,
    const int64_t[:, ::1] turns,
    int64_t offset,
    int64_t chunk,
):
    """Fill `out[step, lane]` with every `every`th step of a window, from its step `skip` on.

    A lane takes `chunk` rows from each of its stretches, `offset` rows past that one's turn and
    wrapping at its end, and shuffles them all.
    """
    cdef int64_t count = starts.shape[1] * chunk, lane, j, i, at, pick
    cdef uint64_t lane_key
    cdef int64_t[:, ::1] held = np.empty((min(TOGETHER, out.shape[1]), count), np.int64)
    cdef int64_t *rows
    cdef int64_t needed = skip + (out.shape[0] - 1) * every + 1
    if needed > count or out.shape[1] != starts.shape[0]:
        raise ValueError("the steps asked for lie outside the window")
    with nogil:
        for lane in range(out.shape[1]):
            rows = &held[lane % TOGETHER, 0]
            for j in range(starts.shape[1]):
                at = (turns[lane, j] + offset) % sizes[lane, j]
                for i in range(chunk):
                    rows[j * chunk + i] = starts[lane, j] + at
                    at = at + 1 if at + 1 < sizes[lane, j] else 0
            lane_key = _mix(key, first_lane + lane)
            for i in range(needed):
                pick = i + <int64_t>(((_mix(lane_key, i) >> 32) * <uint64_t>(count - i)) >> 32)
                rows[i], rows[pick] = rows[pick], rows[i]
            if lane % TOGETHER == TOGETHER - 1 or lane == out.shape[1] - 1:
                for i in range(out.shape[0]):
                    for j in range(lane % TOGETHER + 1):
                        out[i, lane - lane % TOGETHER + j] = held[j, skip + i * every]
