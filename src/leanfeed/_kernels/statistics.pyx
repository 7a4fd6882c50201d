"""Running statistics of a matrix's columns, added row by row, so that chunking can't matter."""

cdef extern from *:
    """
    #include <math.h>
    #if defined(__x86_64__) && defined(__GLIBC__)
    #define WIDEST __attribute__((target_clones("avx512f", "avx2", "default")))
    #else
    #define WIDEST
    #endif
    #if defined(__GNUC__) && !defined(__clang__)
    #define BRANCHLESS __attribute__((optimize("no-trapping-math", "fp-contract=off")))
    #else
    #define BRANCHLESS
    #endif

    #define ADD_ROWS(name, type) \\
    WIDEST BRANCHLESS static void name( \\
        const type *restrict values, Py_ssize_t rows, Py_ssize_t width, \\
        const double *restrict origin, double *restrict count, double *restrict sum, \\
        double *restrict squares, type *restrict low, type *restrict next_low, \\
        type *restrict high, type *restrict next_high \\
    ) { \\
        for (Py_ssize_t row = 0; row < rows; row++, values += width) \\
            for (Py_ssize_t i = 0; i < width; i++) { \\
                type value = values[i], least = low[i], most = high[i]; \\
                double offset = value - origin[i]; \\
                count[i] += value == value ? 1.0 : 0.0; \\
                offset = fabs(offset) < INFINITY ? offset : 0.0; \\
                sum[i] += offset; \\
                squares[i] += offset * offset; \\
                type above = value > least ? value : value < least ? least : INFINITY; \\
                type below = value < most ? value : value > most ? most : -INFINITY; \\
                next_low[i] = above < next_low[i] ? above : next_low[i]; \\
                next_high[i] = below > next_high[i] ? below : next_high[i]; \\
                low[i] = value < least ? value : least; \\
                high[i] = value > most ? value : most; \\
            } \\
    }
    ADD_ROWS(add_floats, float)
    ADD_ROWS(add_doubles, double)
    """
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
