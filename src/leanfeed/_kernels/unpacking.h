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
    int32_t odds, divides, mixes; /* which steps any of them needs */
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

/* Rows of `stride` bytes. Where there are several `plans`, a row ends with its own's number. */
typedef struct {
    const Column *columns;
    const Eight *eights;
    const unsigned char *is_plain;
    int64_t stride, count, plans;
    int tag_bytes, is_float;
} Layout;

static inline uint64_t tag_of(const unsigned char *row, const Layout *layout) {
    const unsigned char *end = row + layout->stride;
    uint64_t tag = 0;
    if (layout->tag_bytes == 1) return end[-1];
    for (int byte = 1; byte <= layout->tag_bytes; byte++) tag = tag << 8 | end[-byte];
    return tag;
}

/* The quick ways give how many rows they took, up to one that is plain or has no plan. */

/* One column of whole numbers of 8 bytes, as labels and times are. It reads 8 bytes of each row. */
static int64_t unpack_wholes(const unsigned char *in, int64_t rows, Layout layout, uint64_t *restrict out) {
    if (!layout.tag_bytes) {
        Column column = layout.columns[0];
        for (int64_t row = 0; row < rows; row++, in += layout.stride)
            out[row] = value_of(&column, code_at(in, 8, &column), 8, 0);
        return rows;
    }
    for (int64_t row = 0; row < rows; row++, in += layout.stride) {
        uint64_t tag = tag_of(in, &layout);
        if (tag >= layout.plans || layout.is_plain[tag]) return row;
        out[row] = value_of(layout.columns + tag, code_at(in, 8, layout.columns + tag), 8, 0);
    }
    return rows;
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
        eight->odds = column->odds > eight->odds ? column->odds : eight->odds;
        eight->divides |= eight->factor[lane] != 1;
        eight->mixes |= is_float && !column->factor;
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
        __m256 real = _mm256_cvtepi32_ps(values);
        if (eight->divides) real = _mm256_div_ps(real, _mm256_loadu_ps(eight->factor));
        __m256i bits = _mm256_castps_si256(real);
        values = eight->mixes ? _mm256_blendv_epi8(values, bits, LANES(eight->is_float)) : bits;
    }
    for (int odd = 0; odd < 2 && odd < eight->odds; odd++)
        values = _mm256_blendv_epi8(values, LANES(eight->odd[odd]), _mm256_cmpeq_epi32(codes, LANES(eight->odd_code[odd])));
    _mm256_storeu_si256((__m256i *)out, values);
}

/* It reads up to 16 bytes past the last row, and writes up to 28. */
__attribute__((target("avx2")))
static int64_t unpack_vectors(const unsigned char *in, int64_t rows, Layout layout, char *restrict out) {
    int64_t each = (layout.count + 7) / 8, row_bytes = 4 * layout.count;
    if (!layout.tag_bytes) {
        /* One eight at a time, held in registers; the last first, since it writes into the next row. */
        int64_t tile = 1 + 8192 / row_bytes;
        for (int64_t first = 0; first < rows; first += tile)
            for (int64_t at = each - 1; at >= 0; at--) {
                Eight eight = layout.eights[at];
                for (int64_t row = first; row < rows && row < first + tile; row++)
                    unpack_eight(in + row * layout.stride, &eight, layout.is_float, out + row * row_bytes + 32 * at);
            }
        return rows;
    }
    for (int64_t row = 0; row < rows; row++, in += layout.stride, out += row_bytes) {
        uint64_t tag = tag_of(in, &layout);
        if (tag >= layout.plans || layout.is_plain[tag]) return row;
        for (int64_t at = 0; at < each; at++) unpack_eight(in, layout.eights + tag * each + at, layout.is_float, out + 32 * at);
    }
    return rows;
}
#else
#define has_vectors() 0
#define unpack_vectors(...) 0
#endif
