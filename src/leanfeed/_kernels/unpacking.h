/* From rows of codes to their values. docs/format.md says what a column's numbers mean. */

#include <stdint.h>
#include <string.h>

typedef struct {
    int64_t base, factor;
    uint64_t odd[2]; /* the bits of the values that the two highest codes stand for */
    uint32_t start;
    uint16_t bits, odds;
} Column;

/* Eight columns of 4 bytes. Each half takes its bytes from 16 that start at `low` or `high`. */
typedef struct {
    uint8_t pick[32];
    int32_t shift[8], mask[8], base[8], is_float[8], odd_code[2][8], odd[2][8];
    float factor[8];
    int32_t low, high;
} Eight;

static inline uint64_t mask_of(int bits) { return bits < 64 ? (1ULL << bits) - 1 : ~0ULL; }

static inline uint64_t value_of(const Column *column, uint64_t code, int size, int is_float) {
    uint64_t from_top = mask_of(column->bits) - code;
    if (from_top < column->odds) return column->odd[from_top];
    if (!is_float) return column->base + code * (size == 4 ? 1 : column->factor);
    if (!column->factor) return code;
    if (size == 4) {
        float real = (float)(int32_t)(code + column->base) / (float)column->factor;
        uint32_t bits;
        memcpy(&bits, &real, 4);
        return bits;
    }
    double real = (double)(int64_t)(code + column->base) / (double)column->factor;
    memcpy(&code, &real, 8);
    return code;
}

/* `room` bytes can be read at `row`. */
static inline uint64_t code_at(const unsigned char *row, int64_t room, const Column *column) {
    int64_t byte = column->start >> 3;
    uint64_t word = 0;
    if (room - byte >= 8) memcpy(&word, row + byte, 8);
    else memcpy(&word, row + byte, room - byte);
    return word >> (column->start & 7) & mask_of(column->bits);
}

static inline void unpack_row(const unsigned char *row, int64_t room, const Column *columns,
                              int64_t count, int size, int is_float, char *out) {
    for (int64_t at = 0; at < count; at++) {
        uint64_t value = value_of(columns + at, code_at(row, room, columns + at), size, is_float);
        if (size == 4) memcpy(out + 4 * at, &value, 4);
        else memcpy(out + 8 * at, &value, 8);
    }
}

/* One column of whole numbers of 8 bytes, as labels and times are. It reads 8 bytes of each row. */
static void unpack_wholes(const unsigned char *in, int64_t rows, int64_t stride, Column column, uint64_t *out) {
    for (int64_t row = 0; row < rows; row++) out[row] = value_of(&column, code_at(in + row * stride, 8, &column), 8, 0);
}

static void plan_eight(const Column *columns, int64_t count, int is_float, Eight *eight) {
    memset(eight, 0, sizeof *eight);
    for (int lane = 0; lane < 8; lane++) {
        const Column *column = columns + (lane < count ? lane : count - 1);
        int32_t *from = lane < 4 ? &eight->low : &eight->high;
        if (lane % 4 == 0) *from = column->start >> 3;
        for (int byte = 0; byte < 4; byte++) eight->pick[4 * lane + byte] = (column->start >> 3) - *from + byte;
        eight->shift[lane] = column->start & 7;
        eight->mask[lane] = mask_of(column->bits);
        eight->is_float[lane] = is_float && column->factor ? -1 : 0;
        eight->base[lane] = is_float && !column->factor ? 0 : column->base;
        eight->factor[lane] = is_float && column->factor ? column->factor : 1;
        for (int odd = 0; odd < 2; odd++) { /* a code that isn't odd is given its usual value */
            uint64_t code = mask_of(column->bits) - odd;
            eight->odd_code[odd][lane] = code;
            eight->odd[odd][lane] = value_of(column, code, 4, is_float);
        }
    }
}

#if defined(__x86_64__)
#include <immintrin.h>
#define has_vectors() __builtin_cpu_supports("avx2")
#define LANES(array) _mm256_loadu_si256((const __m256i *)(array))

__attribute__((target("avx2"), always_inline))
static inline void unpack_eight(const unsigned char *row, const Eight *eight, int is_float, char *out) {
    __m256i codes = _mm256_loadu2_m128i((const __m128i *)(row + eight->high), (const __m128i *)(row + eight->low));
    codes = _mm256_srlv_epi32(_mm256_shuffle_epi8(codes, LANES(eight->pick)), LANES(eight->shift));
    codes = _mm256_and_si256(codes, LANES(eight->mask));
    __m256i values = _mm256_add_epi32(codes, LANES(eight->base));
    if (is_float) {
        __m256 real = _mm256_div_ps(_mm256_cvtepi32_ps(values), _mm256_loadu_ps(eight->factor));
        values = _mm256_blendv_epi8(values, _mm256_castps_si256(real), LANES(eight->is_float));
    }
    for (int odd = 0; odd < 2; odd++)
        values = _mm256_blendv_epi8(values, LANES(eight->odd[odd]), _mm256_cmpeq_epi32(codes, LANES(eight->odd_code[odd])));
    _mm256_storeu_si256((__m256i *)out, values);
}

/* It reads up to 16 bytes past the last row, and writes up to 28. */
__attribute__((target("avx2")))
static void unpack_vectors(const unsigned char *in, int64_t rows, int64_t stride, const Eight *eights,
                           int64_t count, int is_float, char *out) {
    for (int64_t row = 0; row < rows; row++, in += stride, out += 4 * count) {
        __builtin_prefetch(in + 512);
        for (int64_t at = 0; at < count; at += 8) unpack_eight(in, eights + at / 8, is_float, out + 4 * at);
    }
}
#else
#define has_vectors() 0
#define unpack_vectors(...) ((void)0)
#endif
