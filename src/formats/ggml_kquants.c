/* GGUF types with integer sub-scales in blocks of 256. Each comment lists a block's parts with
 * their bytes. */
#include "formats/ggml.h"

/* sub-scale and sub-minimum nibbles 16, codes 64, scale 2, scale of the minimums 2 */
static void decode_q2_k(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block + 16, 2, 32, 256, 0, span->codes);
    for (size_t i = 0; i < 16; i++) {
        span->sub_scales[i] = (int8_t)(block[i] & 15);
        span->sub_minimums[i] = block[i] >> 4;
    }
}

static void encode_q2_k(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    pack_layers(codes, 2, 32, 256, 0, block + 16);
    for (size_t i = 0; i < 16; i++)
        block[i] = (uint8_t)(span->sub_scales[i] | span->sub_minimums[i] << 4);
}

/* third bits 32, low bits 64, sub-scale nibbles 8, their two high bits 4, scale 2 */
static void decode_q3_k(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block + 32, 2, 32, 256, 0, span->codes);
    unpack_layers(block, 1, 32, 256, 2, span->codes);
    uint32_t high = load_raw(block + 104, 0, 4);
    for (size_t i = 0; i < 4; i++) {
        uint32_t low = load_raw(block + 96, i % 2, 4) >> i / 2 * 4 & field_mask(4);
        uint32_t four = low | (high >> 2 * i & field_mask(2)) << 4;
        /* Each byte less 32, without a borrow from its neighbour. */
        store_raw(span->sub_scales, i, 4, (four + 0x60606060) ^ 0x80808080);
    }
}

static void encode_q3_k(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    pack_layers(codes, 2, 32, 256, 0, block + 32);
    pack_layers(codes, 1, 32, 256, 2, block);
    uint8_t biased[16];
    for (size_t i = 0; i < 16; i++) biased[i] = (uint8_t)(span->sub_scales[i] + 32);
    pack_layers(biased, 4, 8, 16, 0, block + 96);
    pack_layers(biased, 2, 4, 16, 4, block + 104);
}

/* Twelve bytes hold eight pairs of 6 bits. The last four pairs keep their nibbles in the last four
 * bytes, and their high bits above the first four pairs. */
INLINE void unpack_six_bit_pairs(const uint8_t *restrict bytes, Decoded *span) {
    for (size_t i = 0; i < 4; i++) {
        uint8_t scale = bytes[i], minimum = bytes[4 + i], nibbles = bytes[8 + i];
        span->sub_scales[i] = (int8_t)(scale & 63);
        span->sub_minimums[i] = minimum & 63;
        span->sub_scales[4 + i] = (int8_t)((nibbles & 15) | (scale >> 6) << 4);
        span->sub_minimums[4 + i] = (uint8_t)(nibbles >> 4 | (minimum >> 6) << 4);
    }
}

static void pack_six_bit_pairs(const Decoded *span, uint8_t *bytes) {
    for (size_t i = 0; i < 4; i++) {
        uint8_t scale = (uint8_t)span->sub_scales[4 + i], minimum = span->sub_minimums[4 + i];
        bytes[i] = (uint8_t)(span->sub_scales[i] | scale >> 4 << 6);
        bytes[4 + i] = (uint8_t)(span->sub_minimums[i] | minimum >> 4 << 6);
        bytes[8 + i] = (uint8_t)((scale & 15) | minimum << 4);
    }
}

/* scale 2, scale of the minimums 2, pairs 12, nibbles 128 */
static void decode_q4_k(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block + 16, 4, 32, 256, 0, span->codes);
    unpack_six_bit_pairs(block + 4, span);
}

static void encode_q4_k(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    pack_layers(codes, 4, 32, 256, 0, block + 16);
    pack_six_bit_pairs(span, block + 4);
}

/* scale 2, scale of the minimums 2, pairs 12, fifth bits 32, nibbles 128 */
static void decode_q5_k(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block + 48, 4, 32, 256, 0, span->codes);
    unpack_layers(block + 16, 1, 32, 256, 4, span->codes);
    unpack_six_bit_pairs(block + 4, span);
}

static void encode_q5_k(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    pack_layers(codes, 4, 32, 256, 0, block + 48);
    pack_layers(codes, 1, 32, 256, 4, block + 16);
    pack_six_bit_pairs(span, block + 4);
}

/* nibbles 128, high bits 64, signed sub-scales 16, scale 2 */
static void decode_q6_k(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block, 4, 64, 256, 0, span->codes);
    unpack_layers(block + 128, 2, 32, 256, 4, span->codes);
    memcpy(span->sub_scales, block + 192, 16);
}

static void encode_q6_k(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    pack_layers(codes, 4, 64, 256, 0, block);
    pack_layers(codes, 2, 32, 256, 4, block + 128);
    memcpy(block + 192, span->sub_scales, 16);
}

/* scale 2, the sub-scales' high bits 2 and nibbles 4, nibbles 128 */
static void decode_iq4_xs(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block + 8, 4, 16, 256, 0, span->codes);
    for (size_t i = 0; i < 8; i++)
        span->sub_scales[i] =
            (int8_t)((load_field(block + 4, i, 4) | load_field(block + 2, i, 2) << 4) - 32);
}

static void encode_iq4_xs(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    pack_layers(codes, 4, 16, 256, 0, block + 8);
    for (size_t i = 0; i < 8; i++) {
        const uint32_t biased = (uint32_t)(span->sub_scales[i] + 32);
        add_field(block + 4, i, 4, biased);
        add_field(block + 2, i, 2, biased >> 4);
    }
}

const GgmlType lowgemm_ggml_Q2_K = {{.bits = 2,
                                     .scaling = SUB_MINIMUM,
                                     .block = 256,
                                     .sub_block = 16,
                                     .scales = STORED_F16,
                                     .offsets = STORED_F16},
                                    .block_bytes = 84,
                                    .scale_at = 80,
                                    .decode = decode_q2_k,
                                    .encode = encode_q2_k};

const GgmlType lowgemm_ggml_Q3_K = {{.bits = 3,
                                     .scaling = SUB_ZERO_POINT,
                                     .block = 256,
                                     .sub_block = 16,
                                     .scales = STORED_F16,
                                     .constant_offset = 4},
                                    .block_bytes = 110,
                                    .scale_at = 108,
                                    .decode = decode_q3_k,
                                    .encode = encode_q3_k};

const GgmlType lowgemm_ggml_Q4_K = {{.bits = 4,
                                     .scaling = SUB_MINIMUM,
                                     .block = 256,
                                     .sub_block = 32,
                                     .scales = STORED_F16,
                                     .offsets = STORED_F16},
                                    .block_bytes = 144,
                                    .decode = decode_q4_k,
                                    .encode = encode_q4_k};

const GgmlType lowgemm_ggml_Q5_K = {{.bits = 5,
                                     .scaling = SUB_MINIMUM,
                                     .block = 256,
                                     .sub_block = 32,
                                     .scales = STORED_F16,
                                     .offsets = STORED_F16},
                                    .block_bytes = 176,
                                    .decode = decode_q5_k,
                                    .encode = encode_q5_k};

const GgmlType lowgemm_ggml_Q6_K = {{.bits = 6,
                                     .scaling = SUB_ZERO_POINT,
                                     .block = 256,
                                     .sub_block = 16,
                                     .scales = STORED_F16,
                                     .constant_offset = 32},
                                    .block_bytes = 210,
                                    .scale_at = 208,
                                    .decode = decode_q6_k,
                                    .encode = encode_q6_k};

const GgmlType lowgemm_ggml_IQ4_XS = {{.bits = 4,
                                       .scaling = SUB_ZERO_POINT,
                                       .block = 256,
                                       .sub_block = 32,
                                       .scales = STORED_F16,
                                       .constant_offset = 128,
                                       .table = IQ4_VALUES},
                                      .block_bytes = 136,
                                      .decode = decode_iq4_xs,
                                      .encode = encode_iq4_xs};
