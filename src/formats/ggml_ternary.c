/* GGUF types whose 2-bit codes mean -1, 0, 1 and, outside TQ1_0, 2; and Q1_0, whose bits mean -1
 * and 1. Each comment lists a block's parts with their bytes. */
#include "formats/ggml.h"

/* A byte is a fraction of 256 in base 3. Multiplying by 3 carries out its leading digit, and keeps
 * the bias of 128 that lets the baseline's signed comparisons serve. */
INLINE void unpack_trits(const uint8_t *restrict bytes, size_t digits, size_t stride,
                         uint8_t *restrict codes) {
    uint8_t fractions[16];
    for (size_t i = 0; i < 16; i++) fractions[i] = bytes[i] ^ 128;
    for (size_t digit = 0; digit < digits; digit++)
#pragma GCC unroll 1 /* unrolled first, it would not be vectorized */
        for (size_t i = 0; i < 16; i++) {
            int8_t biased = (int8_t)fractions[i];
            codes[digit * stride + i] = (uint8_t)((biased > 85 - 128) + (biased > 170 - 128));
            fractions[i] = (uint8_t)(fractions[i] * 3);
        }
}

/* Several bytes can stand for the same digits. This is the smallest, as ggml writes it. */
static void pack_trits(const uint8_t *codes, size_t digits, size_t count, uint8_t *bytes) {
    for (size_t i = 0; i < count; i++) {
        size_t number = 0;
        for (size_t digit = 0; digit < 5; digit++)
            number = 3 * number + (digit < digits ? codes[digit * count + i] : 0);
        bytes[i] = (uint8_t)divide_up(number * 256, 243);
    }
}

/* five digits a byte 32 and 16, four digits a byte 4, scale 2 */
static void decode_tq1_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    static const uint8_t POWERS[16] = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
    uint8_t last[16];
    for (size_t i = 0; i < 16; i += 4) memcpy(last + i, block + 48, 4);
    for (size_t i = 0; i < 16; i++) last[i] = (uint8_t)(last[i] * POWERS[i]);
    unpack_trits(block, 5, 32, span->codes);
    unpack_trits(block + 16, 5, 32, span->codes + 16);
    unpack_trits(block + 32, 5, 16, span->codes + 160);
    unpack_trits(last, 1, 0, span->codes + 240);
}

static void encode_tq1_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_trits(codes, 5, 32, block);
    pack_trits(codes + 160, 5, 16, block + 32);
    pack_trits(codes + 240, 4, 4, block + 48);
}

/* codes 64, scale 2 */
static void decode_tq2_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    (void)blocks;
    unpack_layers(block, 2, 32, 256, 0, span->codes);
}

static void encode_tq2_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_layers(codes, 2, 32, 256, 0, block);
}

/* scale 2, codes 16 */
static void decode_q2_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    uint8_t bytes[SPAN / 4];
    for (size_t b = 0; b < blocks; b++) memcpy(bytes + 16 * b, block + 18 * b + 2, 16);
    unpack_adjacent(bytes, 2, 64 * blocks, span->codes);
}

static void encode_q2_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_layers(codes, 2, 1, 64, 0, block + 2);
}

/* scale 2, bits 16 */
static void decode_q1_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    uint8_t bytes[SPAN / 8] = {0}, pairs[SPAN / 2];
    for (size_t b = 0; b < blocks; b++) memcpy(bytes + 16 * b, block + 18 * b + 2, 16);
    unpack_some_adjacent(bytes, 2, SPAN / 2, pairs);
    split_bytes(pairs, 1, SPAN / 2, span->codes);
}

static void encode_q1_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_layers(codes, 1, 1, 128, 0, block + 2);
}

const GgmlType lowgemm_ggml_TQ1_0 = {
    {.bits = 2, .scaling = ZERO_POINT, .block = 256, .scales = STORED_F16, .constant_offset = 1},
    .block_bytes = 54,
    .scale_at = 52,
    .decode = decode_tq1_0,
    .encode = encode_tq1_0};

const GgmlType lowgemm_ggml_TQ2_0 = {
    {.bits = 2, .scaling = ZERO_POINT, .block = 256, .scales = STORED_F16, .constant_offset = 1},
    .block_bytes = 66,
    .scale_at = 64,
    .decode = decode_tq2_0,
    .encode = encode_tq2_0};

/* Its 64 weights are two blocks here, because ggml quantizes its activations in blocks of 32. */
const GgmlType lowgemm_ggml_Q2_0 = {{.bits = 2,
                                     .scaling = ZERO_POINT,
                                     .block = 32,
                                     .scale_shift = 1,
                                     .scales = STORED_F16,
                                     .constant_offset = 1},
                                    .block_bytes = 18,
                                    .decode = decode_q2_0,
                                    .encode = encode_q2_0};

/* The same goes for its 128. */
static const uint8_t BINARY_VALUES[16] = {0, 2};
const GgmlType lowgemm_ggml_Q1_0 = {{.bits = 1,
                                     .scaling = ZERO_POINT,
                                     .block = 32,
                                     .scale_shift = 2,
                                     .scales = STORED_F16,
                                     .constant_offset = 1,
                                     .table = BINARY_VALUES},
                                    .block_bytes = 18,
                                    .decode = decode_q1_0,
                                    .encode = encode_q1_0};
