/* A block's checksum: the CRC-32C of its number, of its three thirds' own CRCs, and of its rest.
   The thirds are whole words of 8 bytes, and let a processor work on three sums at once. */

#include <stdint.h>
#include <string.h>

static uint32_t crc_table[8][256];

static inline uint64_t word_at(const unsigned char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    return word;
}

static inline uint64_t table_byte(uint64_t crc, unsigned char byte) {
    return crc_table[0][(crc ^ byte) & 255] ^ crc >> 8;
}

static inline uint64_t table_word(uint64_t crc, uint64_t word) {
    uint32_t sum = 0;
    word ^= crc;
    for (int byte = 0; byte < 8; byte++) sum ^= crc_table[7 - byte][word >> 8 * byte & 255];
    return sum;
}

#define CHECKSUM_WITH(name, add_word, add_byte) \
    static uint32_t name(const unsigned char *block, int64_t size, uint64_t number) { \
        int64_t third = size / 24 * 8; \
        uint64_t a = 0xFFFFFFFF, b = a, c = a, sum = a; \
        for (int64_t at = 0; at < third; at += 8) { \
            a = add_word(a, word_at(block + at)); \
            b = add_word(b, word_at(block + third + at)); \
            c = add_word(c, word_at(block + 2 * third + at)); \
        } \
        sum = add_word(add_word(sum, number), ~(a | b << 32)); \
        for (int byte = 0; byte < 4; byte++) sum = add_byte(sum, ~c >> 8 * byte); \
        for (int64_t at = 3 * third; at < size; at++) sum = add_byte(sum, block[at]); \
        return ~sum; \
    }

CHECKSUM_WITH(portable_checksum, table_word, table_byte)

#if defined(__x86_64__)
#include <nmmintrin.h>
__attribute__((target("sse4.2"))) CHECKSUM_WITH(quick_checksum, _mm_crc32_u64, _mm_crc32_u8)
#define has_quick_checksum() __builtin_cpu_supports("sse4.2")
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
CHECKSUM_WITH(quick_checksum, __crc32cd, __crc32cb)
#define has_quick_checksum() 1
#else
#define quick_checksum portable_checksum
#define has_quick_checksum() 0
#endif

static uint32_t (*block_checksum)(const unsigned char *, int64_t, uint64_t);

static void choose_checksum(int portable) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
        crc_table[0][byte] = crc;
    }
    for (int later = 1; later < 8; later++)
        for (int byte = 0; byte < 256; byte++)
            crc_table[later][byte] = table_byte(crc_table[later - 1][byte], 0);
    block_checksum = !portable && has_quick_checksum() ? quick_checksum : portable_checksum;
}
