"""The encoder's three loops: scale numbers, find their bins, and put down what codes stand for."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabsf
from libc.stdint cimport int32_t, int64_t, uint32_t

cnp.import_array()

cdef extern from "Python.h":
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void*)

ctypedef fused real:
    float
    double

cdef enum:
    LONG_JOB = 1 << 15  # cells; for fewer, handing the GIL over costs more than the work


cdef inline void* release(Py_ssize_t cells) noexcept:
    return PyEval_SaveThread() if cells >= LONG_JOB else NULL


cdef inline void resume(void* state) noexcept:
    if state:
        PyEval_RestoreThread(state)


cdef void* cells_of(cnp.ndarray matrix, int size, Py_ssize_t rows, Py_ssize_t width) except NULL:
    """Memoryviews would take longer to set up than a small batch takes to encode."""
    if not (
        matrix is not None and matrix.ndim == 2 and cnp.PyArray_ISCARRAY_RO(matrix)
        and cnp.PyArray_ITEMSIZE(matrix) == size
        and matrix.shape[0] == rows and matrix.shape[1] >= width
    ):
        raise ValueError("the buffers don't fit each other")
    return cnp.PyArray_DATA(matrix)


cdef void scale_run(
    const real* values, float* out, Py_ssize_t count,
    const double* shift, const double* factor, const float* limit, const float* fill,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float value, high, low, instead
    for i in range(count):
        value, high, instead = <float> ((values[i] - shift[i]) * factor[i]), limit[i], fill[i]
        low = -high
        value = high if value > high else value
        value = low if value < low else value
        out[i] = value if fabsf(value) < <float> INFINITY else instead


cdef class Scale:
    cdef int64_t[:, ::1] runs
    cdef double[::1] shift, factor
    cdef float[::1] limit, fill
    cdef Py_ssize_t reads, writes

    def __init__(self, sources, targets, shift, factor, limit, fill):
        places = np.array([sources, targets, np.arange(len(sources))], np.int64).T
        if places.min() < 0 or {len(shift), len(factor), len(limit), len(fill)} != {len(places)}:
            raise ValueError("the columns don't fit each other")
        starts = np.flatnonzero(np.append(True, (np.diff(places, axis=0) != 1).any(axis=1)))
        counts = np.diff(starts, append=len(places))
        self.runs = np.ascontiguousarray(np.column_stack([places[starts], counts]))
        self.shift, self.factor = np.array(shift, np.float64), np.array(factor, np.float64)
        self.limit, self.fill = np.array(limit, np.float32), np.array(fill, np.float32)
        self.reads, self.writes = max(sources) + 1, max(targets) + 1

    def __call__(self, cnp.ndarray values not None, cnp.ndarray out not None):
        cdef Py_ssize_t rows = len(values)
        cdef int size = 4 if cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32 else 8
        cdef void* source = cells_of(values, size, rows, self.reads)
        cdef float* target = <float*> cells_of(out, 4, rows, self.writes)
        cdef void* state = release(rows * self.shift.shape[0])
        if size == 4:
            scale_rows(self, <float*> source, values.shape[1], target, out.shape[1], rows)
        else:
            scale_rows(self, <double*> source, values.shape[1], target, out.shape[1], rows)
        resume(state)


cdef void scale_rows(
    Scale job, real* values, Py_ssize_t width, float* out, Py_ssize_t out_width, Py_ssize_t rows
) noexcept nogil:
    cdef Py_ssize_t row, run, at
    for row in range(rows):
        for run in range(job.runs.shape[0]):
            at = job.runs[run, 2]
            scale_run(
                values + row * width + job.runs[run, 0], out + row * out_width + job.runs[run, 1],
                job.runs[run, 3], &job.shift[at], &job.factor[at], &job.limit[at], &job.fill[at],
            )


cdef class Bins:
    cdef int64_t[::1] sources, starts
    cdef double[::1] edges
    cdef Py_ssize_t reads

    def __init__(self, sources, edges):
        if min(sources) < 0 or len(sources) != len(edges):
            raise ValueError("the columns don't fit each other")
        self.sources, self.reads = np.array(sources, np.int64), max(sources) + 1
        self.starts = np.cumsum([0, *(len(some) + 1 for some in edges)], dtype=np.int64)
        self.edges = np.concatenate([[-np.inf, *some] for some in edges], dtype=np.float64)

    def __call__(self, cnp.ndarray values not None):
        cdef Py_ssize_t rows = len(values), count = self.sources.shape[0], row, i, at, left, half
        cdef bint single = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32
        cdef void* source = cells_of(values, 4 if single else 8, rows, self.reads)
        cdef Py_ssize_t width = values.shape[1]
        cdef cnp.ndarray codes = np.empty((rows, count), np.int32)
        cdef int32_t* out = <int32_t*> cnp.PyArray_DATA(codes)
        cdef const double* edges
        cdef double value
        cdef void* state = release(4 * rows * count)
        for row in range(rows):
            for i in range(count):
                at = row * width + self.sources[i]
                value = (<float*> source)[at] if single else (<double*> source)[at]
                edges, at = &self.edges[self.starts[i]], 0
                left = self.starts[i + 1] - self.starts[i]
                while left > 1:
                    half = left >> 1
                    at += half * (edges[at + half] <= value)
                    left -= half
                out[row * count + i] = (at + 1) * (value == value)
        resume(state)
        return codes


cdef class Put:
    cdef int64_t[::1] sources, starts
    cdef int32_t[:, ::1] entries
    cdef Py_ssize_t reads, writes

    def __init__(self, sources, tables):
        if min(sources) < 0 or len(sources) != len(tables) or not all(map(len, tables)):
            raise ValueError("the columns don't fit each other")
        entries = np.ascontiguousarray(np.concatenate(tables, dtype=np.int32).reshape(-1, 2))
        self.sources, self.entries = np.array(sources, np.int64), entries
        self.starts = np.cumsum([0, *map(len, tables)], dtype=np.int64)
        self.reads, self.writes = max(sources) + 1, entries[:, 0].max() + 1

    def __call__(self, cnp.ndarray codes not None, cnp.ndarray out not None):
        cdef Py_ssize_t rows = len(codes), row, i, failed = -1
        cdef const uint32_t* source = <uint32_t*> cells_of(codes, 4, rows, self.reads)
        cdef int32_t* target = <int32_t*> cells_of(out, 4, rows, self.writes)
        cdef Py_ssize_t width = codes.shape[1], out_width = out.shape[1], last, code
        cdef const int32_t* entry
        cdef void* state = release(rows * self.sources.shape[0])
        for row in range(rows):
            for i in range(self.sources.shape[0]):
                code, last = source[row * width + self.sources[i]], self.starts[i + 1] - 1
                entry = &self.entries[min(self.starts[i] + code, last), 0]
                if entry[0] < 0:
                    failed = i
                else:
                    target[row * out_width + entry[0]] = entry[1]
        resume(state)
        return failed
