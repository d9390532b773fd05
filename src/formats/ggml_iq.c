/* GGUF types that index a codebook, under odd sub-scales in blocks of 256. Each comment lists a
 * block's parts with their bytes. */
#include "formats/codebooks.h"
#include "formats/ggml.h"
#include "kernels/codebooks.h"

static int8_t odd_scale(uint32_t stored) {
    return (int8_t)(2 * stored + 1);
}

static uint32_t stored_scale(const Decoded *span, size_t sub) {
    return (uint32_t)span->sub_scales[sub] / 2;
}

INLINE void unpack_scale_nibbles(const uint8_t *restrict bytes, size_t count,
                                 Decoded *restrict span) {
    for (size_t i = 0; i < count / 2; i++) {
        span->sub_scales[2 * i] = odd_scale(bytes[i] & 15);
        span->sub_scales[2 * i + 1] = odd_scale(bytes[i] >> 4);
    }
}

static void pack_scale_nibbles(const Decoded *span, size_t count, uint8_t *bytes) {
    for (size_t i = 0; i < count; i++) add_field(bytes, i, 4, stored_scale(span, i));
}

/* Where only seven signs of eight are stored, the last makes the number of minuses even. */
INLINE void complete_signs(Decoded *span) {
    for (size_t i = 0; i < SPAN / 8; i += 8) {
        uint64_t signs;
        memcpy(&signs, span->signs + i, 8);
        uint64_t parity = signs ^ (signs & 0x0f0f0f0f0f0f0f0fU) << 4;
        parity ^= parity << 2;
        signs |= (parity ^ parity << 1) & 0x8080808080808080U;
        memcpy(span->signs + i, &signs, 8);
    }
}

/* For each 32 weights, a word of four times seven signs and a sub-scale nibble. */
INLINE void unpack_sign_words(const uint8_t *restrict words, size_t stride,
                              Decoded *restrict span) {
    for (size_t sub = 0; sub < 8; sub++) {
        const uint32_t word = load_raw(words + sub * stride, 0, 4);
        const uint32_t halves = (word & 0x3fff) | (word << 2 & 0x3fff0000);
        store_raw(span->signs, sub, 4, (halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
        span->sub_scales[sub] = odd_scale(word >> 28);
    }
    complete_signs(span);
}

static void pack_sign_words(const Decoded *span, size_t stride, uint8_t *words) {
    for (size_t sub = 0; sub < 8; sub++) {
        uint32_t word = stored_scale(span, sub) << 28;
        for (size_t i = 0; i < 4; i++) word |= (span->signs[4 * sub + i] & 127U) << 7 * i;
        store_raw(words + sub * stride, 0, 4, word);
    }
}

/* Indexes whose low bytes and `high_bits` further bits lie apart, each in order. */
INLINE void unpack_indexes(const uint8_t *restrict low, const uint8_t *restrict high,
                           size_t high_bits, size_t count, Decoded *restrict span) {
    uint8_t upper[SPAN / 4] = {0}, pairs[SPAN / 8];
    if (high_bits == 1) {
        unpack_some_adjacent(high, 2, count / 2, pairs);
        split_bytes(pairs, 1, count / 2, upper);
    } else if (high_bits) {
        unpack_some_adjacent(high, high_bits, count, upper);
    }
    for (size_t i = 0; i < count; i++) span->indexes[i] = (uint16_t)(low[i] | upper[i] << 8);
}

static void pack_indexes(const Decoded *span, size_t high_bits, size_t count, uint8_t *low,
                         uint8_t *high) {
    for (size_t i = 0; i < count; i++) {
        low[i] = (uint8_t)span->indexes[i];
        if (high_bits) add_field(high, i, high_bits, span->indexes[i] >> 8);
    }
}

/* scale 2, low bytes 32, then for each 32 weights a word of 4 x 3 high bits, a sub-scale of 3 bits
 * and the sign of the offset */
static void decode_iq1_s(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    uint8_t high[SPAN / 16];
    for (size_t sub = 0; sub < 8; sub++) {
        const uint32_t word = load_raw(block + 34, sub, 2);
        const uint32_t halves = (word & 0x3f) | (word << 2 & 0x3f00);
        store_raw(high, sub, 2, (halves & 0x0707) | (halves << 1 & 0x7070) | (word >> 15) * 0x8888);
        span->sub_scales[sub] = odd_scale(word >> 12 & 7);
    }
    unpack_indexes(block + 2, high, 4, 32, span);
}

static void encode_iq1_s(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    pack_indexes(span, 0, 32, block + 2, NULL);
    for (size_t sub = 0; sub < 8; sub++) {
        const uint16_t *indexes = span->indexes + 4 * sub;
        uint32_t word = stored_scale(span, sub) << 12 | (indexes[0] >> 11 & 1U) << 15;
        for (size_t i = 0; i < 4; i++) word |= (indexes[i] >> 8 & 7U) << 3 * i;
        store_raw(block + 34, sub, 2, word);
    }
}

/* low bytes 32, nibbles of 3 high bits and the offset's sign 16, then four words of 4 x 3 bits of
 * sub-scales and a nibble of the scale */
static void decode_iq1_m(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_indexes(block, block + 32, 4, 32, span);
    span->scales[0] = 0;
    for (size_t i = 0; i < 4; i++) {
        const uint32_t word = load_raw(block + 48, i, 2);
        const uint32_t halves = (word & 0x3f) | (word << 10 & 0x3f0000);
        const uint32_t four = (halves & 0x00070007) | (halves << 5 & 0x07000700);
        store_raw(span->sub_scales, i, 4, 2 * four + field_mask(1));
        span->scales[0] |= word >> 12 << 4 * i;
    }
}

static void encode_iq1_m(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    pack_indexes(span, 4, 32, block, block + 32);
    for (size_t i = 0; i < 4; i++) {
        uint32_t word = (span->scales[0] >> 4 * i & 15) << 12;
        for (size_t j = 0; j < 4; j++) word |= stored_scale(span, 4 * i + j) << 3 * j;
        store_raw(block + 48, i, 2, word);
    }
}

/* scale 2, then for each 32 weights: indexes 4, sign word 4 */
static void decode_iq2_xxs(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    uint8_t low[SPAN / 8];
    for (size_t sub = 0; sub < 8; sub++) memcpy(low + 4 * sub, block + 2 + 8 * sub, 4);
    unpack_indexes(low, NULL, 0, 32, span);
    unpack_sign_words(block + 6, 8, span);
}

static void encode_iq2_xxs(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    for (size_t i = 0; i < 32; i++) block[2 + i / 4 * 8 + i % 4] = (uint8_t)span->indexes[i];
    pack_sign_words(span, 8, block + 6);
}

/* scale 2, words of a 9-bit index and seven signs 64, sub-scale nibbles 8 */
static void decode_iq2_xs(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    for (size_t i = 0; i < 32; i++) {
        const uint32_t word = load_raw(block + 2, i, 2);
        span->indexes[i] = word & 511;
        span->signs[i] = (uint8_t)(word >> 9);
    }
    complete_signs(span);
    unpack_scale_nibbles(block + 66, 16, span);
}

static void encode_iq2_xs(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    for (size_t i = 0; i < 32; i++)
        store_raw(block + 2, i, 2, span->indexes[i] | (span->signs[i] & 127U) << 9);
    pack_scale_nibbles(span, 16, block + 66);
}

/* scale 2, low bytes 32, signs 32, pairs of high bits 8, sub-scale nibbles 8 */
static void decode_iq2_s(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_indexes(block + 2, block + 66, 2, 32, span);
    memcpy(span->signs, block + 34, 32);
    unpack_scale_nibbles(block + 74, 16, span);
}

static void encode_iq2_s(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    pack_indexes(span, 2, 32, block + 2, block + 66);
    memcpy(block + 34, span->signs, 32);
    pack_scale_nibbles(span, 16, block + 74);
}

/* scale 2, indexes 64, sign words 32 */
static void decode_iq3_xxs(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_indexes(block + 2, NULL, 0, 64, span);
    unpack_sign_words(block + 66, 4, span);
}

static void encode_iq3_xxs(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    pack_indexes(span, 0, 64, block + 2, NULL);
    pack_sign_words(span, 4, block + 66);
}

/* scale 2, low bytes 64, high bits 8, signs 32, sub-scale nibbles 4 */
static void decode_iq3_s(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_indexes(block + 2, block + 66, 1, 64, span);
    memcpy(span->signs, block + 74, 32);
    unpack_scale_nibbles(block + 106, 8, span);
}

static void encode_iq3_s(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)codes;
    pack_indexes(span, 1, 64, block + 2, block + 66);
    memcpy(block + 74, span->signs, 32);
    pack_scale_nibbles(span, 8, block + 106);
}

/* Each code's value, plus 64. IQ1's are eight times -1, 0 or 1, and then 1 more or, with the sign,
 * less. IQ3_XXS's are half of ggml's, which lets int16 hold longer runs. Ranks of two bits may come
 * with either value of bit 2. */
static const uint8_t IQ1_VALUES[16] = {57, 65, 73, 64, 57, 65, 73, 64,
                                       55, 63, 71, 64, 55, 63, 71, 64};
static const uint8_t IQ2_VALUES[16] = {72, 89, 107, 64, 72, 89, 107, 64,
                                       56, 39, 21,  64, 56, 39, 21,  64};
static const uint8_t IQ3_XXS_VALUES[16] = {66, 70, 74, 78, 82, 86, 90, 95,
                                           62, 58, 54, 50, 46, 42, 38, 33};
static const uint8_t IQ3_S_VALUES[16] = {65, 67, 69, 71, 73, 75, 77, 79,
                                         63, 61, 59, 57, 55, 53, 51, 49};

/* clang-format off */
#define ENTRIES(name) lowgemm_##name##_words, lowgemm_##name##_bytes
/*                                entries          weights, bits, shared, largest, factor */
static const Codebook IQ1     = {ENTRIES(iq1),     8,      11,   true,   9,       0.125F};
static const Codebook IQ2_XXS = {ENTRIES(iq2_xxs), 8,      8,    false,  43,      0.125F};
static const Codebook IQ2_XS  = {ENTRIES(iq2_xs),  8,      9,    false,  43,      0.125F};
static const Codebook IQ2_S   = {ENTRIES(iq2_s),   8,      10,   false,  43,      0.125F};
static const Codebook IQ3_XXS = {ENTRIES(iq3_xxs), 4,      8,    false,  31,      0.5F};
static const Codebook IQ3_S   = {ENTRIES(iq3_s),   4,      9,    false,  15,      1};

#define IQ_ENCODING(book, values, sub)                                                             \
    {.bits = 4, .scaling = SUB_ZERO_POINT, .block = 256, .sub_block = (sub), .scales = STORED_F16, \
     .constant_offset = 64, .table = (values), .codebook = &(book)}

const GgmlType lowgemm_ggml_IQ1_S = {IQ_ENCODING(IQ1, IQ1_VALUES, 32),
    .block_bytes = 50, .decode = decode_iq1_s, .encode = encode_iq1_s};
const GgmlType lowgemm_ggml_IQ1_M = {IQ_ENCODING(IQ1, IQ1_VALUES, 16), .scale_at = 48, .own_scales = 1,
    .block_bytes = 56, .decode = decode_iq1_m, .encode = encode_iq1_m};
const GgmlType lowgemm_ggml_IQ2_XXS = {IQ_ENCODING(IQ2_XXS, IQ2_VALUES, 32),
    .block_bytes = 66, .decode = decode_iq2_xxs, .encode = encode_iq2_xxs};
const GgmlType lowgemm_ggml_IQ2_XS = {IQ_ENCODING(IQ2_XS, IQ2_VALUES, 16),
    .block_bytes = 74, .decode = decode_iq2_xs, .encode = encode_iq2_xs};
const GgmlType lowgemm_ggml_IQ2_S = {IQ_ENCODING(IQ2_S, IQ2_VALUES, 16),
    .block_bytes = 82, .decode = decode_iq2_s, .encode = encode_iq2_s};
const GgmlType lowgemm_ggml_IQ3_XXS = {IQ_ENCODING(IQ3_XXS, IQ3_XXS_VALUES, 32),
    .block_bytes = 98, .decode = decode_iq3_xxs, .encode = encode_iq3_xxs};
const GgmlType lowgemm_ggml_IQ3_S = {IQ_ENCODING(IQ3_S, IQ3_S_VALUES, 32),
    .block_bytes = 110, .decode = decode_iq3_s, .encode = encode_iq3_s};
/* clang-format on */
