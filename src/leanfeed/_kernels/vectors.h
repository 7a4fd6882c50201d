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

#define EACH_BYTE(value) (0x0101010101010101ULL * (value))

/* The eight bytes at `text`, with the first as the lowest. */
static inline uint64_t load_word(const uint8_t *text) {
    uint64_t word;
    memcpy(&word, text, 8);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

/* The number whose decimal digits are a word's bytes. */
static inline __attribute__((always_inline)) double from_digits(uint64_t word) {
    double shifted;
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL;
    word = ((word & 0xFFFFFFFFULL) * 10000 + (word >> 32)) | 0x4330000000000000ULL;
    memcpy(&shifted, &word, 8); /* 2**52 plus the number */
    return shifted - 0x1p52;
}

/* Reads numbers of up to eight digits and points. Each is the last `size` bytes of its word, where
   the size's top bit is the sign. Anything else gives NaN. Returns whether there was any. */
VECTORISED __attribute__((unused)) static uint64_t short_numbers(
    const uint64_t *restrict words, const uint64_t *restrict sizes, Py_ssize_t count,
    uint8_t point, double *restrict out
) {
    uint64_t any_other = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t size = sizes[i] & ~(1ULL << 63), unused = (64 - 8 * size) & 63;
        uint64_t leading = words[i] >> unused;
        uint64_t digits = (leading ^ (EACH_BYTE('0') >> unused)) << unused;
        uint64_t others = digits ^ EACH_BYTE(point ^ '0');
        uint64_t marks = (others - EACH_BYTE(1)) & ~others & EACH_BYTE(0x80);
        uint64_t mark = (marks & -marks) >> 7; /* 1 in the first point's byte */
        uint64_t closed = (digits & (mark - 1)) << 8 | (digits & -(mark << 8));
        digits = mark ? closed : digits;
        double value = from_digits(digits) / from_digits(mark ? mark : 1ULL << 56);
        uint64_t other = ((digits + EACH_BYTE(0x76)) | digits) & EACH_BYTE(0x80);
        other |= (size - 1) >> 3;
        other |= (leading & 0xF0FF) == 0x3030 ? 1 : 0; /* an id, such as 007 */
        other |= leading == point ? 1 : 0;
        uint64_t bits;
        memcpy(&bits, &value, 8);
        bits = other ? 0x7FF8000000000000ULL : bits | (sizes[i] & 1ULL << 63);
        memcpy(out + i, &bits, 8);
        any_other |= other;
    }
    return any_other;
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
