/* GGUF types with blocks of 32. Each comment lists a block's parts with their bytes. */
#include "formats/ggml.h"

const uint8_t lowgemm_fp4_values[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                        16, 15, 14, 13, 12, 10, 8,  4};

INLINE void unpack_nibbles(const uint8_t *nibbles, uint8_t *codes) {
    unpack_layers(nibbles, 4, 16, 32, 0, codes);
}

/* Bit k of the first four bytes is the fifth bit of code k. */
INLINE void unpack_five_bits(const uint8_t *restrict bytes, uint8_t *restrict codes) {
    const uint64_t ones = 0x0101010101010101U;
    for (size_t i = 0; i < 4; i++) {
        uint64_t nibbles, own_bits = bytes[i] * ones & 0x8040201008040201U;
        memcpy(&nibbles, bytes + 4 + i % 2 * 8, 8);
        /* Adding 127 carries any bit of a byte to its top. */
        uint64_t eight =
            (nibbles >> i / 2 * 4 & 15 * ones) | ((own_bits + 127 * ones) >> 3 & 16 * ones);
        memcpy(codes + 8 * i, &eight, 8);
    }
}

INLINE void pack_nibbles(const uint8_t *codes, uint8_t *nibbles) {
    pack_layers(codes, 4, 16, 32, 0, nibbles);
}

static void pack_five_bits(const uint8_t *codes, uint8_t *bytes) {
    pack_layers(codes, 1, 1, 32, 4, bytes);
    pack_nibbles(codes, bytes + 4);
}

/* scale 2, nibbles 16 */
static void decode_q4_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 18)
        unpack_nibbles(block + 2, span->codes + 32 * b);
}

static void encode_q4_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_nibbles(codes, block + 2);
}

/* scale 2, minimum 2, nibbles 16 */
static void decode_q4_1(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 20)
        unpack_nibbles(block + 4, span->codes + 32 * b);
}

static void encode_q4_1(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_nibbles(codes, block + 4);
}

/* scale 2, fifth bits 4, nibbles 16 */
static void decode_q5_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 22)
        unpack_five_bits(block + 2, span->codes + 32 * b);
}

static void encode_q5_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_five_bits(codes, block + 2);
}

/* scale 2, minimum 2, fifth bits 4, nibbles 16 */
static void decode_q5_1(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 24)
        unpack_five_bits(block + 4, span->codes + 32 * b);
}

static void encode_q5_1(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_five_bits(codes, block + 4);
}

/* scale 2, signed bytes 32 */
static void decode_q8_0(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 34) {
        memcpy(span->codes + 32 * b, block + 2, 32);
        flip_signs(span->codes + 32 * b, 8, 32);
    }
}

static void encode_q8_0(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    flip_signs(memcpy(block + 2, codes, 32), 8, 32);
}

/* exponent 1, nibbles 16 */
static void decode_mxfp4(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 17)
        unpack_nibbles(block + 1, span->codes + 32 * b);
}

static void encode_mxfp4(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    (void)span;
    pack_nibbles(codes, block + 1);
}

const GgmlType lowgemm_ggml_Q4_0 = {
    {.bits = 4, .scaling = ZERO_POINT, .block = 32, .scales = STORED_F16, .constant_offset = 8},
    .block_bytes = 18,
    .decode = decode_q4_0,
    .encode = encode_q4_0};

const GgmlType lowgemm_ggml_Q4_1 = {
    {.bits = 4, .scaling = MINIMUM, .block = 32, .scales = STORED_F16, .offsets = STORED_F16},
    .block_bytes = 20,
    .decode = decode_q4_1,
    .encode = encode_q4_1};

const GgmlType lowgemm_ggml_Q5_0 = {
    {.bits = 5, .scaling = ZERO_POINT, .block = 32, .scales = STORED_F16, .constant_offset = 16},
    .block_bytes = 22,
    .decode = decode_q5_0,
    .encode = encode_q5_0};

const GgmlType lowgemm_ggml_Q5_1 = {
    {.bits = 5, .scaling = MINIMUM, .block = 32, .scales = STORED_F16, .offsets = STORED_F16},
    .block_bytes = 24,
    .decode = decode_q5_1,
    .encode = encode_q5_1};

const GgmlType lowgemm_ggml_Q8_0 = {
    {.bits = 8, .scaling = ZERO_POINT, .block = 32, .scales = STORED_F16, .constant_offset = 128},
    .block_bytes = 34,
    .decode = decode_q8_0,
    .encode = encode_q8_0};

const GgmlType lowgemm_ggml_IQ4_NL = {{.bits = 4,
                                       .scaling = ZERO_POINT,
                                       .block = 32,
                                       .scales = STORED_F16,
                                       .constant_offset = 128,
                                       .table = IQ4_VALUES},
                                      .block_bytes = 18,
                                      .decode = decode_q4_0,
                                      .encode = encode_q4_0};

const GgmlType lowgemm_ggml_MXFP4 = {{.bits = 4,
                                      .scaling = ZERO_POINT,
                                      .block = 32,
                                      .scales = STORED_EXPONENT,
                                      .constant_offset = 16,
                                      .table = lowgemm_fp4_values},
                                     .block_bytes = 17,
                                     .decode = decode_mxfp4,
                                     .encode = encode_mxfp4};
