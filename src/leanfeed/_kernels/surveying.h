/* The usual case of a survey of float32, several values at once. bits.pyx has every case. */

#include "vectors.h"

enum { SURVEYED = 256 };

/* Whether each of up to SURVEYED values is odd or comes back as a whole number over `factor`.
   Then `range` has the least and the greatest of those numbers. */
VECTORISED static int all_come_back(const float *values, int64_t rows, int64_t step, double factor,
                                    double limit, const uint64_t *odd, int odds, int32_t *range) {
    float column[SURVEYED], divisor = factor;
    int32_t low = INT32_MAX, high = INT32_MIN, fails = 0;
    uint32_t first = odd[0], second = odds > 1 ? odd[1] : odd[0], has_odd = odds > 0;
    for (int64_t row = 0; row < rows; row++) column[row] = values[row * step];
    for (int64_t row = 0; row < rows; row++) {
        double rounded = column[row] * factor + 6755399441055744.0;
        int64_t word;
        uint32_t bits, back;
        memcpy(&word, &rounded, 8);
        int32_t whole = word;
        float again = (float)whole / divisor;
        memcpy(&bits, column + row, 4);
        memcpy(&back, &again, 4);
        int32_t is_odd = -(has_odd & ((bits == first) | (bits == second)));
        int32_t as_low = (whole & ~is_odd) | (INT32_MAX & is_odd), as_high = (whole & ~is_odd) | (INT32_MIN & is_odd);
        fails |= (bits ^ back) & ~is_odd;
        low = as_low < low ? as_low : low;
        high = as_high > high ? as_high : high;
    }
    range[0] = low;
    range[1] = high;
    return !fails && (low > high || (low >= -limit && high <= limit));
}
