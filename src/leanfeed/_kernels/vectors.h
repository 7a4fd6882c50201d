/* Loops that are written without branches, so that the compiler does several cells at once. */

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTORISED \
    __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), \
                   optimize("no-trapping-math", "fp-contract=off")))
#else
#define VECTORISED
#endif

#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (uint64_t) (value))

/* The eight bytes at `text`, with the first as the lowest. */
static inline uint64_t load_word(const uint8_t *text) {
    uint64_t word;
    memcpy(&word, text, 8);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

typedef uint64_t Words __attribute__((vector_size(32)));
typedef double Doubles __attribute__((vector_size(32)));

/* Turns words whose bytes are decimal digits into the bits of 2**52 plus their numbers. */
#define FROM_DIGITS(words) \
    words = (words * 10 + (words >> 8)) & UINT64_C(0x00FF00FF00FF00FF); \
    words = (words * 100 + (words >> 16)) & UINT64_C(0x0000FFFF0000FFFF); \
    words = ((words * 10000 + (words >> 32)) & UINT64_C(0xFFFFFFFF)) | UINT64_C(0x4330000000000000)

/* Reads numbers of up to eight digits and points, four at a time, so all three arrays need room
   for a multiple of four. Each number is the last `size` bytes of its word, and the size's top bit
   is its sign. Anything else gives NaN. Returns whether there was any. */
VECTORISED __attribute__((unused)) static int short_numbers(
    const uint64_t *words, const uint64_t *sizes, Py_ssize_t count, uint8_t point, double *out
) {
    Words any_other = {0};
    for (Py_ssize_t i = 0; i < count; i += 4) {
        Words word, size;
        memcpy(&word, words + i, sizeof word);
        memcpy(&size, sizes + i, sizeof size);
        Words sign = size & UINT64_C(1) << 63, unused = (64 - (size << 3)) & 63;
        Words leading = word >> unused;
        Words digits = (word ^ EACH_BYTE('0')) >> unused << unused;
        Words others = digits ^ EACH_BYTE(point ^ '0');
        Words marks = (others - EACH_BYTE(1)) & ~others & EACH_BYTE(0x80);
        Words scale = (marks & -marks) >> 7; /* 1 in the first point's byte */
        Words whole = (Words) (scale == 0);
        digits = (digits & (scale - 1) & ~whole) << 8 | (digits & (-(scale << 8) | whole));
        scale |= whole & UINT64_C(1) << 56;
        Words faults = (((digits + EACH_BYTE(0x76)) | digits) & EACH_BYTE(0x80))
            | ((size ^ sign) - 1) >> 3
            | (Words) ((leading & 0xF0FF) == 0x3030) /* an id, such as 007 */
            | (Words) (leading == (uint64_t) point);
        Words other = (Words) (faults != 0);
        FROM_DIGITS(digits);
        FROM_DIGITS(scale);
        Doubles value = ((Doubles) digits - 0x1p52) / ((Doubles) scale - 0x1p52);
        Words bits = (((Words) value | sign) & ~other) | (other & UINT64_C(0x7FF8000000000000));
        memcpy(out + i, &bits, sizeof bits);
        any_other |= other;
    }
    return (any_other[0] | any_other[1] | any_other[2] | any_other[3]) != 0;
}

/* Rounds to float32. Returns whether any result is so large that a whole number may have changed. */
VECTORISED __attribute__((unused)) static int to_floats(
    const double *restrict values, Py_ssize_t count, float *restrict out
) {
    int any_large = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        out[i] = (float) values[i];
        any_large |= fabsf(out[i]) >= 0x1p24f;
    }
    return any_large;
}

#define ADD_ROWS(name, type) \
VECTORISED __attribute__((unused)) static void name( \
    const type *restrict values, Py_ssize_t rows, Py_ssize_t width, \
    const double *restrict origin, double *restrict count, double *restrict sum, \
    double *restrict squares, type *restrict low, type *restrict next_low, \
    type *restrict high, type *restrict next_high \
) { \
    for (Py_ssize_t row = 0; row < rows; row++, values += width) \
        for (Py_ssize_t i = 0; i < width; i++) { \
            type value = values[i], least = low[i], most = high[i]; \
            double offset = value - origin[i]; \
            count[i] += value == value ? 1.0 : 0.0; \
            offset = fabs(offset) < INFINITY ? offset : 0.0; \
            sum[i] += offset; \
            squares[i] += offset * offset; \
            type above = value > least ? value : value < least ? least : INFINITY; \
            type below = value < most ? value : value > most ? most : -INFINITY; \
            next_low[i] = above < next_low[i] ? above : next_low[i]; \
            next_high[i] = below > next_high[i] ? below : next_high[i]; \
            low[i] = value < least ? value : least; \
            high[i] = value > most ? value : most; \
        } \
}
ADD_ROWS(add_floats, float)
ADD_ROWS(add_doubles, double)
