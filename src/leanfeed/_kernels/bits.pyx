"""Rows of numbers in the fewest bits that give back the very same values."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport INT32_MIN, INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

include "arrays.pxi"

cdef extern from "unpacking.h" nogil:
    ctypedef struct Column:
        int64_t base, factor
        uint64_t odd[2]
        uint32_t start
        uint16_t bits, odds
    ctypedef struct Eight:
        pass
    uint64_t mask_of(int bits)
    void unpack_row(const uint8_t *row, int64_t room, const Column *columns, int64_t count, int size, bint is_float, char *out)
    ctypedef struct Layout:
        const Column *columns
        const Eight *eights
        const uint8_t *is_plain
        int64_t stride, count, plans
        int tag_bytes, is_float
    uint64_t tag_of(const uint8_t *row, const Layout *layout)
    int64_t unpack_wholes(const uint8_t *rows, int64_t count, Layout layout, uint64_t *out)
    void plan_eight(const Column *columns, int64_t count, bint is_float, Eight *eight)
    int64_t unpack_vectors(const uint8_t *rows, int64_t count, Layout layout, char *out)
    void prefetch "__builtin_prefetch"(const void *address)
    bint has_vectors()

cdef extern from "surveying.h" nogil:
    enum: SURVEYED
    bint all_come_back(const float *values, int64_t rows, int64_t step, double factor, double limit, const uint64_t *odd, int odds, int32_t *range)

COLUMN = np.dtype(
    [("base", "<i8"), ("factor", "<i8"), ("odd", "<u8", 2), ("start", "<u4"), ("bits", "<u2"), ("odds", "<u2")]
)
PLAN_BYTES = sizeof(Column) + sizeof(Eight) // 8
"""What an `Unpacker` holds for each column of each plan."""

cdef enum:
    TILE_BYTES = 16384  # of rows, which are gone through a column at a time
    AHEAD_BYTES = 4096

cdef double ROUNDER = 6755399441055744.0  # adding and taking it away rounds to a whole number
cdef bint _portable = False


def use_portable(bint portable):
    """For tests: do without vector instructions."""
    global _portable
    _portable = portable


ctypedef fused real:
    float
    double


cdef struct Seen:
    double least, most  # of floats
    int64_t low, high, first  # of whole numbers
    int64_t factor  # a float's, or 0 once none will do; a whole number's step, or 0 before the second
    uint64_t odd[2]
    int odds


cdef inline uint64_t _bits_of(real value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &value, sizeof(real))
    return bits


cdef inline double _limit(real value, int64_t factor) noexcept nogil:
    # Up to here a whole number is exact, so a value that one factor gives back, its multiples do too.
    if real is double:
        return 2.0 ** 50
    else:
        return 2.0 ** 31 - 256 if factor == 1 else 2.0 ** 24


cdef inline bint _comes_back(real value, double factor, double limit) noexcept nogil:
    cdef double whole = (value * factor + ROUNDER) - ROUNDER
    return fabs(whole) <= limit and _bits_of(<real>whole / <real>factor) == _bits_of(value)


cdef inline bint _is_odd(const Seen *seen, uint64_t bits) noexcept nogil:
    return (seen.odds > 0 and bits == seen.odd[0]) or (seen.odds > 1 and bits == seen.odd[1])


cdef bint _takes(Seen *seen, real value, int64_t factor) noexcept nogil:
    cdef double limit = _limit(value, factor)
    if max(-seen.least, seen.most) * factor > limit or not _comes_back(value, factor, limit):
        return False
    seen.factor = factor
    return True


cdef bint _learn(Seen *seen, real value) noexcept nogil:
    # A value that the factor doesn't give back. False if it is to be an odd one, or none will do.
    cdef int64_t factor = seen.factor * 10, most = 10_000_000_000LL if real is double else 100_000_000
    while factor <= most and factor % 255:
        if _takes(seen, value, factor):
            return True
        if factor == 1000 and seen.factor == 1 and _takes(seen, value, 255):  # as shades are scaled
            return True
        factor *= 10
    if seen.odds < 2:
        seen.odd[seen.odds] = _bits_of(value)
        seen.odds += 1
    else:
        seen.factor = 0
    return False


cdef void _survey_floats(Seen *seen, const real *values, int64_t rows, int64_t step) noexcept nogil:
    cdef int64_t row
    cdef real value = 0
    cdef double least = seen.least, most = seen.most, factor = seen.factor, limit = _limit(value, seen.factor)
    cdef int32_t ends[2]
    if real is float:
        if seen.factor and not _portable and all_come_back(values, rows, step, factor, limit, seen.odd, seen.odds, ends):
            if ends[0] <= ends[1]:
                seen.least = min(least, <float>ends[0] / <float>factor)
                seen.most = max(most, <float>ends[1] / <float>factor)
            return
    for row in range(rows if seen.factor else 0):
        value = values[row * step]
        if not _comes_back(value, factor, limit):
            if _is_odd(seen, _bits_of(value)):
                continue
            seen.least, seen.most = least, most
            if not _learn(seen, value):
                if seen.factor:
                    continue
                return
            factor, limit = seen.factor, _limit(value, seen.factor)
        least, most = min(least, value), max(most, value)
    seen.least, seen.most = least, most


cdef void _survey_int32(Seen *seen, const int32_t *values, int64_t rows, int64_t step) noexcept nogil:
    cdef int64_t row, value, low = seen.low, high = seen.high
    for row in range(rows):
        value = values[row * step]
        if value == INT32_MIN:  # a missing one
            seen.odds, seen.odd[0] = 1, <uint32_t>INT32_MIN
        else:
            low, high = min(low, value), max(high, value)
    seen.low, seen.high, seen.factor = low, high, 1


cdef void _survey_int64(Seen *seen, const int64_t *values, int64_t rows, int64_t step) noexcept nogil:
    cdef int64_t row, value
    cdef uint64_t apart, common, rest
    cdef double inverse = 1.0 / seen.factor if seen.factor else 0
    for row in range(rows):
        value = values[row * step]
        if value == INT64_MIN:
            seen.odds, seen.odd[0] = 1, <uint64_t>INT64_MIN
            continue
        if seen.low > seen.high:
            seen.first = value
        seen.low, seen.high = min(seen.low, value), max(seen.high, value)
        if seen.factor == 1:
            continue
        # Times are often whole seconds or hours apart.
        apart = <uint64_t>max(value, seen.first) - <uint64_t>min(value, seen.first)
        if apart >> 62:
            seen.factor = 1
        elif <uint64_t><int64_t>(<int64_t>apart * inverse + 0.5) * <uint64_t>seen.factor != apart:
            common = seen.factor
            while apart:
                rest = common % apart
                common, apart = apart, rest
            seen.factor, inverse = common, 1.0 / common


@cython.final
cdef class Survey:
    """Sees all rows of a part, of numbers or times of 4 or 8 bytes, and then says how to pack them."""

    cdef uint8_t[::1] memory
    cdef Seen *seen
    cdef int64_t count
    cdef int size
    cdef bint is_float

    def __init__(self, dtype, int64_t columns):
        self.count, self.size, self.is_float = columns, dtype.itemsize, dtype.kind == "f"
        self.memory = np.zeros(columns * sizeof(Seen), np.uint8)
        self.seen = <Seen *>&self.memory[0]
        for column in range(columns):
            self.seen[column].least, self.seen[column].most = INFINITY, -INFINITY
            self.seen[column].low, self.seen[column].high = INT64_MAX, INT64_MIN
            self.seen[column].factor = 1 if self.is_float else 0

    def add(self, const uint8_t[::1] data):
        """Whole rows. Gives the share of the columns that are sure to need all their bits."""
        cdef int64_t row_bytes = self.count * self.size, rows = data.shape[0] // row_bytes
        cdef int64_t tile = min(max(TILE_BYTES // row_bytes, 32), SURVEYED), first = 0, some, column, full = 0
        cdef const uint8_t *at
        with nogil:
            while first < rows:
                some = min(tile, rows - first)
                for column in range(self.count):
                    at = &data[first * row_bytes + column * self.size]
                    if self.is_float and self.size == 4:
                        _survey_floats(self.seen + column, <const float *>at, some, self.count)
                    elif self.is_float:
                        _survey_floats(self.seen + column, <const double *>at, some, self.count)
                    elif self.size == 4:
                        _survey_int32(self.seen + column, <const int32_t *>at, some, self.count)
                    else:
                        _survey_int64(self.seen + column, <const int64_t *>at, some, self.count)
                first += some
            for column in range(self.count):
                full += self.is_float and self.seen[column].factor == 0
        return <double>full / self.count

    def plan(self):
        """An array of `COLUMN`."""
        result = np.zeros(self.count, COLUMN)
        cdef Column *columns = <Column *>cnp.PyArray_DATA(result)
        cdef int64_t number, start = 0
        for number in range(self.count):
            self._settle(self.seen + number, columns + number)
            if start % 8 + columns[number].bits > 8 * self.size:  # so that one load brings a code
                start += 8 - start % 8
            columns[number].start = start
            start += columns[number].bits
        return result

    cdef void _settle(self, Seen *seen, Column *column) noexcept:
        cdef int64_t low = seen.low, high = seen.high, factor = seen.factor or 1
        cdef uint64_t span
        cdef int bits = 1
        if self.is_float and seen.least <= seen.most:
            low = <int64_t>((seen.least * factor + ROUNDER) - ROUNDER)
            high = <int64_t>((seen.most * factor + ROUNDER) - ROUNDER)
        if low > high:
            low = high = 0
        span = (<uint64_t>high - <uint64_t>low) // (1 if self.is_float else factor)
        while bits < 8 * self.size and (span >> bits or span + seen.odds >> bits):
            bits += 1
        column.bits = bits
        if bits == 8 * self.size or (self.is_float and seen.factor == 0):
            column.bits, column.factor = 8 * self.size, 0 if self.is_float else 1
            return
        # Where it costs no bit, the base is a round one, so that parts often have the same plan.
        if self.is_float or factor == 1:
            if 0 <= low and <uint64_t>high + seen.odds >> bits == 0:
                low = 0
        column.base, column.factor, column.odds = low, factor, seen.odds
        column.odd[0], column.odd[1] = seen.odd[0], seen.odd[1]


cdef inline void _put(uint8_t *row, const Column *column, uint64_t bits, uint64_t code) noexcept nogil:
    cdef uint64_t word
    if column.odds > 0 and bits == column.odd[0]:
        code = mask_of(column.bits)
    elif column.odds > 1 and bits == column.odd[1]:
        code = mask_of(column.bits) - 1
    memcpy(&word, row, 8)
    word |= code << (column.start & 7)
    memcpy(row, &word, 8)


cdef void _pack_floats(const Column column, const real *values, int64_t rows, int64_t step, uint8_t *out, int64_t stride) noexcept nogil:
    cdef int64_t row
    cdef double factor = column.factor
    cdef uint64_t bits, zero = _bits_of(ROUNDER) + column.base
    for row in range(rows):
        bits = _bits_of(values[row * step])
        _put(out + row * stride, &column, bits, _bits_of(values[row * step] * factor + ROUNDER) - zero if column.factor else bits)


cdef void _pack_wholes(const Column column, const uint8_t *values, int size, int64_t rows, int64_t step, uint8_t *out, int64_t stride) noexcept nogil:
    cdef int64_t row
    cdef uint64_t bits, code
    for row in range(rows):
        if size == 4:
            bits = (<const uint32_t *>values)[row * step]
            code = <uint32_t>(bits - column.base)
        else:
            bits = (<const uint64_t *>values)[row * step]
            code = bits - <uint64_t>column.base
            if column.factor > 1:
                code //= <uint64_t>column.factor
        _put(out + row * stride, &column, bits, code)


def pack(cnp.ndarray plan, dtype, const uint8_t[::1] data):
    """Whole rows, all of which the plan's `Survey` has seen, as packed ones."""
    cdef const Column *columns = <const Column *>cnp.PyArray_DATA(plan)
    cdef int size = dtype.itemsize
    cdef bint is_float = dtype.kind == "f"
    cdef int64_t count = len(plan), row_bytes = count * size, rows = data.shape[0] // row_bytes
    cdef int64_t unit = unit_of(plan), stride = unit + 8, tile = max(TILE_BYTES // row_bytes, 16)
    cdef int64_t first = 0, some, column, row
    result = np.empty(rows * unit, np.uint8)
    cdef uint8_t[::1] out = result, wide = np.empty(min(tile, rows) * stride + 1, np.uint8)
    cdef const uint8_t *at
    cdef uint8_t *to
    with nogil:
        while first < rows:
            some = min(tile, rows - first)
            memset(&wide[0], 0, some * stride)
            for column in range(count):
                at, to = &data[first * row_bytes + column * size], &wide[columns[column].start >> 3]
                if is_float and size == 4:
                    _pack_floats(columns[column], <const float *>at, some, count, to, stride)
                elif is_float:
                    _pack_floats(columns[column], <const double *>at, some, count, to, stride)
                else:
                    _pack_wholes(columns[column], at, size, some, count, to, stride)
            for row in range(some):
                memcpy(&out[(first + row) * unit], &wide[row * stride], unit)
            first += some
    return result


def unit_of(plan):
    """The bytes of a packed row."""
    return (int(plan["start"][len(plan) - 1]) + int(plan["bits"][len(plan) - 1]) + 7) // 8


def is_sound(plan, dtype):
    """Whether unpacking by this plan stays within a row."""
    starts, bits = plan["start"].astype(np.int64), plan["bits"].astype(np.int64)
    gaps = starts - np.concatenate([[0], (starts + bits)[: len(plan) - 1]])
    fit = (bits >= 1) & (starts % 8 + bits <= 8 * dtype.itemsize) & (plan["odds"] <= 2)
    return bool(len(plan) and (fit & (gaps >= 0) & (gaps <= -(starts - gaps) % 8)).all())


@cython.final
cdef class Unpacker:
    """Turns packed rows into an array. A plan of `None` is for rows that lie as they are.

    Where there are several plans, each row ends with the number of its own, in `tag_bytes`.
    """

    cdef readonly int64_t stride
    cdef readonly int tag_bytes
    cdef cnp.dtype dtype
    cdef cnp.npy_intp shape[32]
    cdef int axes, size
    cdef bint is_float
    cdef int64_t count, plans, eights_each
    cdef uint8_t[::1] is_plain, columns, eights
    cdef Layout layout

    def __init__(self, plans, cnp.dtype dtype, item_shape):
        self.dtype, self.size, self.is_float = dtype, dtype.itemsize, dtype.kind == "f"
        self.axes, self.count, self.plans = 1 + len(item_shape), 1, len(plans)
        for axis, length in enumerate(item_shape, 1):
            self.shape[axis] = length
            self.count *= length
        if self.size not in (4, 8) or not all([it is None or (len(it) == self.count and is_sound(it, dtype)) for it in plans]):
            raise ValueError("a plan doesn't fit its field")
        self.tag_bytes = ((self.plans - 1).bit_length() + 7) // 8
        self.stride = self.tag_bytes + max([self.count * self.size if it is None else unit_of(it) for it in plans])
        self.is_plain = np.array([it is None for it in plans], np.uint8)
        table = np.zeros((self.plans, self.count), COLUMN)
        for number, plan in enumerate(plans):
            if plan is not None:
                table[number] = plan
        self.columns = table.view(np.uint8).ravel()
        self.eights_each = (self.count + 7) // 8 if self.size == 4 else 0
        self.eights = np.zeros(self.plans * self.eights_each * sizeof(Eight) + 1, np.uint8)
        for number in range(self.plans):
            for at in range(self.eights_each):
                plan_eight(self._plan(number) + 8 * <int64_t>at, self.count - 8 * at, self.is_float, self._eights(number) + <int64_t>at)
        self.layout = Layout(
            self._plan(0), self._eights(0), &self.is_plain[0],
            self.stride, self.count, self.plans, self.tag_bytes, self.is_float,
        )

    cdef inline const Column *_plan(self, int64_t number) noexcept nogil:
        return <const Column *>&self.columns[0] + number * self.count

    cdef inline Eight *_eights(self, int64_t number) noexcept nogil:
        return <Eight *>&self.eights[0] + number * self.eights_each

    def __call__(self, cnp.ndarray packed):
        """From contiguous bytes, `stride` to a row."""
        if not cnp.PyArray_IS_C_CONTIGUOUS(packed):
            raise ValueError("expected contiguous rows")
        return self._array(<const uint8_t *>cnp.PyArray_DATA(packed), cnp.PyArray_NBYTES(packed) // self.stride)

    def leased(self, lease, int64_t rows):
        """From the start of a pool's block, which the caller vouches has so many rows."""
        return self._array(<const uint8_t *><uintptr_t>lease.address, rows)

    cdef cnp.ndarray _array(self, const uint8_t *source, int64_t rows):
        cdef int64_t line
        for line in range(min(rows * self.stride + 63, AHEAD_BYTES) // 64):  # another core wrote them
            prefetch(source + 64 * line)
        cdef cnp.npy_intp shape[32]
        shape = self.shape
        shape[0] = rows
        cdef cnp.ndarray result = _array_at(NULL, self.dtype, self.axes, shape)
        cdef char *out = cnp.PyArray_BYTES(result)
        cdef bint is_whole
        if rows * self.count < 16384:  # it would take longer to get the GIL back
            is_whole = self._unpack(source, rows, out)
        else:
            with nogil:
                is_whole = self._unpack(source, rows, out)
        if not is_whole:
            raise ValueError("a row has no plan")
        return result

    cdef bint _unpack(self, const uint8_t *source, int64_t rows, char *out) noexcept nogil:
        cdef int64_t row_bytes = self.count * self.size, row = 0
        cdef uint64_t tag
        # The quick ways go past a row's end, so the last rows take the careful one.
        cdef int64_t quick = 0 if _portable else rows - max(15 // self.stride, 27 // row_bytes) - 1
        cdef bint in_vectors = self.size == 4 and has_vectors()
        cdef bint is_one_whole = self.size == 8 and self.count == 1 and not self.is_float
        cdef const uint8_t *at
        while row < rows:
            at = source + row * self.stride
            tag = tag_of(at, &self.layout)
            if tag >= <uint64_t>self.plans:
                return False
            if self.is_plain[tag]:
                memcpy(out + row * row_bytes, at, row_bytes)
                row += 1
            elif row < quick and in_vectors:
                row += unpack_vectors(at, quick - row, self.layout, out + row * row_bytes)
            elif row < quick and is_one_whole:
                row += unpack_wholes(at, quick - row, self.layout, <uint64_t *>out + row)
            else:
                unpack_row(at, (rows - row) * self.stride, self._plan(tag), self.count, self.size, self.is_float, out + row * row_bytes)
                row += 1
        return True
