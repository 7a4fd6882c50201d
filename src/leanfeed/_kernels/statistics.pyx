"""Running statistics of a matrix's columns, added row by row, so that chunking can't matter."""

cdef extern from "vectors.h":
    void add_floats(
        const float*, Py_ssize_t, Py_ssize_t, double*, double*, double*, double*,
        float*, float*, float*, float*,
    ) noexcept nogil
    void add_doubles(
        const double*, Py_ssize_t, Py_ssize_t, double*, double*, double*, double*,
        double*, double*, double*, double*,
    ) noexcept nogil

ctypedef fused real:
    float
    double


def add_rows(const real[:, ::1] values, double[:, ::1] sums, real[:, ::1] extremes):
    cdef Py_ssize_t rows = values.shape[0], width = values.shape[1]
    if not (sums.shape[0] == extremes.shape[0] == 4 and sums.shape[1] == extremes.shape[1] == width):
        raise ValueError("the buffers don't fit each other")
    with nogil:
        if real is float:
            add_floats(
                &values[0, 0], rows, width, &sums[0, 0], &sums[1, 0], &sums[2, 0], &sums[3, 0],
                &extremes[0, 0], &extremes[1, 0], &extremes[2, 0], &extremes[3, 0],
            )
        else:
            add_doubles(
                &values[0, 0], rows, width, &sums[0, 0], &sums[1, 0], &sums[2, 0], &sums[3, 0],
                &extremes[0, 0], &extremes[1, 0], &extremes[2, 0], &extremes[3, 0],
            )
