#include "check/known_blocks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/data.h"
#include "base/system.h"

enum { BYTE_VALUES = 256, BLOCKS_PER_ROW = 16 };

typedef struct {
    const char *type;
    size_t weights, bytes; /* of one block */
    size_t blocks;         /* a multiple of 256; more where a table's index is wider than a byte */
    uint64_t hash;         /* of the weights that ggml reads from those blocks */
} Known;

/* Nothing here comes from the library. For a new type, add a row with any hash:
 * tests/python/test_known_blocks.py works out the right one with ggml and the gguf package. */
/* clang-format off */
static const Known KNOWN[] = {
    {"Q4_0",     32,  18,  256, 0xf860277f4ab6593f},
    {"Q4_1",     32,  20,  256, 0xd22bd92d5a47d30f},
    {"Q5_0",     32,  22,  256, 0xd38cf9a0115b2f32},
    {"Q5_1",     32,  24,  256, 0xcb3c0a6f3ce0933b},
    {"Q8_0",     32,  34,  256, 0xde8432291798aabb},
    {"IQ4_NL",   32,  18,  256, 0xd707b31dcf8a2e87},
    {"MXFP4",    32,  17,  256, 0x48ea16e62e381459},
    {"Q2_K",    256,  84,  256, 0x32f47b4b515eb91e},
    {"Q3_K",    256, 110,  256, 0xaefd8cdac570b4ab},
    {"Q4_K",    256, 144,  256, 0x69e1fdc9b61100ad},
    {"Q5_K",    256, 176,  256, 0xfc0f3317ded1d139},
    {"Q6_K",    256, 210,  256, 0xa4e2a649d0be6cca},
    {"IQ4_XS",  256, 136,  256, 0x3963527cc7cc5fef},
    {"TQ1_0",   256,  54,  256, 0x68e9f61f193a4bdc},
    {"TQ2_0",   256,  66,  256, 0x4aff939a9bc0749a},
    {"Q2_0",     64,  18,  256, 0xc0541079df54d889},
    {"Q1_0",    128,  18,  256, 0xd4f6f419b4aa2525},
    {"NVFP4",    64,  36,  256, 0x89b21d5aeadf9e9a},
    {"IQ1_S",   256,  50, 1024, 0x064f3c70f37c82cc},
    {"IQ1_M",   256,  56, 1024, 0xdcec455db716496c},
    {"IQ2_XXS", 256,  66,  256, 0x85b0840e58a8966b},
    {"IQ2_XS",  256,  74,  256, 0x8f21e6f284ffc114},
    {"IQ2_S",   256,  82,  512, 0x680e15aafed72089},
    {"IQ3_XXS", 256,  98,  256, 0xb2706d126ffc2859},
    {"IQ3_S",   256, 110,  256, 0x2e936598a90dba96},
};
/* clang-format on */

/* In every 256 blocks, each byte of the block takes all its values, in an order of its own. So
 * every bit, code, sub-scale and table entry occurs, under scales of every exponent. */
static unsigned char *make_blocks(const Known *known) {
    unsigned char *blocks = allocate(known->blocks, known->bytes);
    Random random = {0};
    for (size_t first = 0; first < known->blocks; first += BYTE_VALUES)
        for (size_t byte = 0; byte < known->bytes; byte++) {
            unsigned char *column = blocks + first * known->bytes + byte;
            for (size_t value = 0; value < BYTE_VALUES; value++) {
                size_t other = random_below(&random, value + 1);
                column[value * known->bytes] = column[other * known->bytes];
                column[other * known->bytes] = (unsigned char)value;
            }
        }
    return blocks;
}

/* No format defines the sign of a zero or the bits of a NaN. */
static uint64_t hash_weights(const float *weights, size_t count) {
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = isnan(weights[i]) ? UINT32_MAX : 0;
        if (!bits && weights[i] != 0) memcpy(&bits, &weights[i], sizeof bits);
        hash = hash_bytes(hash, &bits, sizeof bits);
    }
    return hash;
}

static const char *failure_of(const Known *known) {
    size_t count = known->blocks * known->weights;
    unsigned char *blocks = make_blocks(known);
    float *values = allocate(count, sizeof *values);
    lowgemm_weights *weights = NULL;
    const char *failure = NULL;
    if (lowgemm_from_ggml(known->type, blocks, known->blocks * known->bytes,
                          known->blocks / BLOCKS_PER_ROW, BLOCKS_PER_ROW * known->weights,
                          &weights) ||
        lowgemm_dequantize(weights, values, count * sizeof *values))
        failure = lowgemm_last_error();
    else if (hash_weights(values, count) != known->hash)
        failure = "they decode to other weights than the format defines";
    lowgemm_free(weights);
    free(values);
    free(blocks);
    return failure;
}

const char *known_blocks_failure(const char *type) {
    for (size_t i = 0; i < COUNT(KNOWN); i++)
        if (strcmp(KNOWN[i].type, type) == 0) return failure_of(&KNOWN[i]);
    return "cli/check/known_blocks.c has none for this type";
}
