"""Lays sequences out in padded rows, beside a mask."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

cnp.import_array()

cdef object _empty = np.empty, _BOOL = np.dtype(bool), _INT32 = np.dtype(np.int32)

cdef enum:
    START = 1
    END = 2
    BOTH = 3

cdef int64_t _TO_THE_END = <int64_t>1 << 60
TO_THE_END = _TO_THE_END

cdef extern from * nogil:
    """
    #include "vectors.h"
    #define WIDEN(name, type) \\
    VECTORISED static void name(int64_t *restrict out, const type *restrict ids, int64_t count) { \\
        for (int64_t i = 0; i < count; i++) out[i] = ids[i]; \\
    }
    WIDEN(widen_uint8, uint8_t)
    WIDEN(widen_uint16, uint16_t)
    WIDEN(widen_uint32, uint32_t)
    WIDEN(widen_int32, int32_t)

    VECTORISED static void number_cells(
        int32_t *restrict segments, int32_t *restrict positions, int32_t segment, int32_t count
    ) {
        for (int32_t i = 0; i < count; i++) segments[i] = segment, positions[i] = i;
    }
    """
    void widen_uint8(int64_t *out, const uint8_t *ids, int64_t count)
    void widen_uint16(int64_t *out, const uint16_t *ids, int64_t count)
    void widen_uint32(int64_t *out, const uint32_t *ids, int64_t count)
    void widen_int32(int64_t *out, const int32_t *ids, int64_t count)
    void number_cells(int32_t *segments, int32_t *positions, int32_t segment, int32_t count)


@cython.final
cdef class Padder:
    """Pads one field. Narrow integers widen to an int64 `fill`; other values have its type.

    `fill`, `start` and `end` are one item each, and the marks may be `None`. A sequence is cut to
    take at most `most` cells with its marks; if it ended with the id `closing`, it still does.
    With `left`, the padding comes first.
    """

    cdef object dtype
    cdef tuple item_shape
    cdef list kept
    cdef const char *fill
    cdef const char *start
    cdef const char *end
    cdef int64_t unit, most, closing
    cdef bint blank, widens, left, closes

    def __init__(self, cnp.ndarray fill, start, end, int64_t most, closing=None, bint left=False):
        self.dtype, self.item_shape, self.unit = fill.dtype, np.shape(fill), fill.nbytes
        self.blank, self.most, self.kept = not any(fill.tobytes()), most, []
        self.fill, self.start, self.end = self._keep(fill), self._keep(start), self._keep(end)
        self.widens = self.dtype == np.int64 and not self.item_shape
        self.closes, self.closing = closing is not None and self.widens, closing or 0
        self.left = left

    cdef const char *_keep(self, item) except? NULL:
        if item is None:
            return NULL
        cdef bytes data = np.array(item, self.dtype).tobytes()
        self.kept.append(data)
        return data

    def widest(self, cnp.ndarray offsets, cnp.ndarray pieces=None):
        """The most cells that one of the sequences takes."""
        cdef const int64_t *at = _integers(offsets)
        cdef const int64_t *bounds = _pairs(pieces, offsets.shape[0] - 1)
        cdef int64_t i, longest = 0 if bounds else self._marks(BOTH)
        for i in range(offsets.shape[0] - 1):
            longest = max(longest, at[i + 1] - at[i] + self._marks(_wanted(bounds, i)))
        return min(longest, self.most)

    cdef inline int _marks(self, int wanted) noexcept nogil:
        return (self.start != NULL and wanted & START != 0) + (self.end != NULL and wanted & END != 0)

    def pad(
        self,
        cnp.ndarray values,
        cnp.ndarray offsets,
        int64_t width,
        cnp.ndarray packed=None,
        cnp.ndarray pieces=None,
    ):
        """The padded array and its mask. With `packed[row]` sequences in each row, also their
        segment numbers and positions. `pieces` are as in `Steps`, and say which marks each has."""
        cdef int64_t count = offsets.shape[0] - 1
        cdef int64_t rows = count if packed is None else packed.shape[0]
        cdef const int64_t *at = _integers(offsets)
        cdef const int64_t *in_row = NULL
        cdef const int64_t *bounds = _pairs(pieces, count)
        cdef int wanted, marks
        if packed is not None:
            in_row = _integers(packed)
        cdef tuple shape = (rows, width)
        made = [_empty(shape + self.item_shape, self.dtype), _empty(shape, _BOOL)]
        cdef char *out = cnp.PyArray_BYTES(made[0])
        cdef char *mask = cnp.PyArray_BYTES(made[1])
        cdef int32_t *segments = NULL
        cdef int32_t *positions = NULL
        if in_row:
            made += [_empty(shape, _INT32), _empty(shape, _INT32)]
            segments = <int32_t *>cnp.PyArray_DATA(made[2])
            positions = <int32_t *>cnp.PyArray_DATA(made[3])
        cdef int kind = self._kind_of(values)
        cdef const char *source = cnp.PyArray_BYTES(values)
        cdef int64_t row, segment, i = 0, cell, first, cells, end, items = values.shape[0]
        with nogil:  # or the thread that plans the next wave would wait for a loop that only pads
            memset(mask, 0, rows * width)
            if not in_row:  # packed rows are nearly full, so only their ends are filled
                self._fill(out, rows * width)
            for row in range(rows):
                first = cell = row * width
                for segment in range(in_row[row] if in_row else 1):
                    if i >= count or not 0 <= at[i] <= at[i + 1] <= items:
                        raise ValueError("a sequence lies outside its values")
                    wanted = _wanted(bounds, i)
                    marks = self._marks(wanted)
                    cells = min(at[i + 1] - at[i] + marks, self.most)
                    if cells < marks or cell + cells > (row + 1) * width:
                        raise ValueError("a sequence doesn't fit in its row")
                    if self.left and not in_row:
                        first = cell = cell + width - cells
                    self._put(out + cell * self.unit, source, kind, at[i], cells - marks, wanted)
                    if self.closes and 0 < cells - marks < at[i + 1] - at[i]:
                        self._close(<int64_t *>out + cell + cells - 1, source, kind, at[i + 1] - 1)
                    if in_row:
                        number_cells(segments + cell, positions + cell, segment + 1, cells)
                    cell, i = cell + cells, i + 1
                memset(mask + first, 1, cell - first)
                if in_row:
                    end = (row + 1) * width
                    self._fill(out + cell * self.unit, end - cell)
                    memset(segments + cell, 0, (end - cell) * sizeof(int32_t))
                    memset(positions + cell, 0, (end - cell) * sizeof(int32_t))
        return made

    cdef int _kind_of(self, cnp.ndarray values) except -2:
        cdef int kind = cnp.PyArray_TYPE(values)
        if cnp.PyArray_IS_C_CONTIGUOUS(values):
            if self.widens and values.ndim == 1:
                if kind in (cnp.NPY_UINT8, cnp.NPY_UINT16, cnp.NPY_UINT32, cnp.NPY_INT32):
                    return kind
            if values.dtype == self.dtype and (<object>values).shape[1:] == self.item_shape:
                return -1
        raise ValueError("the values are not of the padded type")

    cdef inline void _close(self, int64_t *out, const char *source, int kind, int64_t last) noexcept nogil:
        cdef int64_t found
        self._put(<char *>&found, source, kind, last, 1, 0)
        if found == self.closing:
            out[0] = found

    cdef inline void _put(self, char *out, const char *source, int kind, int64_t first, int64_t length, int wanted) noexcept nogil:
        if self.start and wanted & START:
            memcpy(out, self.start, self.unit)
            out += self.unit
        if kind == cnp.NPY_UINT8:
            widen_uint8(<int64_t *>out, <const uint8_t *>source + first, length)
        elif kind == cnp.NPY_UINT16:
            widen_uint16(<int64_t *>out, <const uint16_t *>source + first, length)
        elif kind == cnp.NPY_UINT32:
            widen_uint32(<int64_t *>out, <const uint32_t *>source + first, length)
        elif kind == cnp.NPY_INT32:
            widen_int32(<int64_t *>out, <const int32_t *>source + first, length)
        else:
            memcpy(out, source + first * self.unit, length * self.unit)
        if self.end and wanted & END:
            memcpy(out + length * self.unit, self.end, self.unit)

    cdef inline void _fill(self, char *out, int64_t cells) noexcept nogil:
        cdef int64_t done = self.unit, size = cells * self.unit
        if self.blank or not size:
            memset(out, 0, size)
            return
        memcpy(out, self.fill, self.unit)
        while done < size:  # each copy doubles what is filled
            memcpy(out + done, out, min(done, size - done))
            done *= 2


cdef inline int _wanted(const int64_t *pieces, int64_t i) noexcept nogil:
    if pieces == NULL:
        return BOTH
    return (START if pieces[2 * i] == 0 else 0) | (END if pieces[2 * i + 1] == _TO_THE_END else 0)


cdef const int64_t *_pairs(cnp.ndarray pieces, int64_t count) except? NULL:
    if pieces is None:
        return NULL
    if cnp.PyArray_SIZE(pieces) != 2 * count:
        raise ValueError("each sequence needs its start and its stop")
    return _integers(pieces.ravel() if cnp.PyArray_IS_C_CONTIGUOUS(pieces) else pieces)


cdef const int64_t *_integers(cnp.ndarray array) except NULL:
    if cnp.PyArray_ITEMSIZE(array) != 8 or array.ndim != 1 or not cnp.PyArray_IS_C_CONTIGUOUS(array):
        raise ValueError("expected contiguous int64")
    return <const int64_t *>cnp.PyArray_DATA(array)
