/* NVFP4, whose block of 64 is four of 16 here: scales 4, then nibbles 8 for each. */
#include "formats/ggml.h"

/* ggml ignores a scale's sign and reads the positive NaN as 0, but the negative one as 480. Packed
 * scales have no sign, and there the NaN's bits mean 480. */
enum { E4M3_NAN = 0x7f };

static void decode_nvfp4(const uint8_t *restrict block, size_t blocks, Decoded *restrict span) {
    for (size_t b = 0; b < blocks; b++, block += 36) {
        for (size_t i = 0; i < 4; i++)
            span->scales[4 * b + i] = block[i] == E4M3_NAN ? 0 : block[i] & 0x7f;
        unpack_layers(block + 4, 4, 8, 64, 0, span->codes + 64 * b);
    }
}

static void encode_nvfp4(const uint8_t *codes, const Decoded *span, uint8_t *block) {
    const uint32_t *scales = span->scales + (codes - span->codes) / 16;
    for (size_t i = 0; i < 4; i++) block[i] = scales[i] == E4M3_NAN ? 0xff : (uint8_t)scales[i];
    pack_layers(codes, 4, 8, 64, 0, block + 4);
}

const GgmlType lowgemm_ggml_NVFP4 = {{.bits = 4,
                                      .scaling = ZERO_POINT,
                                      .block = 16,
                                      .scales = STORED_E4M3,
                                      .constant_offset = 16,
                                      .table = lowgemm_fp4_values},
                                     .block_bytes = 36,
                                     .own_scales = 4,
                                     .decode = decode_nvfp4,
                                     .encode = encode_nvfp4};
