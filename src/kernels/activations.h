/* Prepared activations, and the scalar steps of preparing them, which every tier shares.
 *
 * They are cut into the weights' spans and stored [span][row], so a tile's rows lie a constant
 * distance apart and a pass over all rows reads one stream. They depend on the activation block
 * but not on the weights' class, which is what lets different formats share them. */
#ifndef LOWGEMM_ACTIVATIONS_H
#define LOWGEMM_ACTIVATIONS_H

#include "kernels/layout.h"

#include <math.h>

typedef struct {
    float scale, sum;
} BlockTotals;

/* int8 and int8_row: x is about its block's scale times its code. int16 gives each row two of these
 * in turn, the second for what rounding left. The sums are of codes, and are exact. */
typedef struct {
    int8_t codes[SPAN];
    union {
        float
            numbers[2 * MAX_BLOCKS]; /* the blocks' scales and sums: see scale_at() and sum_at() */
        struct {                     /* a block of 256 also serves the classes with sub-blocks */
            float first_numbers[3];
            uint32_t reach_of_words; /* the largest sum of magnitudes that meet in a run's int16 */
            int16_t sums_of_32[SPAN / 32], sums_of_16[SPAN / 16];
            /* From arrange(). There is room for these beside blocks of 32 too. */
            union {
                uint32_t run_starts[SPAN / 16];
                struct {
                    uint32_t reach_of_16; /* the largest sum of a sub-block's magnitudes */
                    uint32_t reach_of_32; /* the same, over its codes of one sign */
                };
            };
        };
    };
} Int8Span;

/* Indexes into `numbers`, which keep all but the shortest blocks' within one cache line. */
INLINE size_t scale_at(size_t block_k, size_t block) {
    return block_k == 16 || block_k == 32 ? block : 2 * block;
}

INLINE size_t sum_at(size_t block_k, size_t block) {
    return block_k == 16 || block_k == 32 ? SPAN / block_k + block : 2 * block + 1;
}

INLINE BlockTotals totals_of_block(const Int8Span *span, size_t block_k, size_t block) {
    return (BlockTotals){span->numbers[scale_at(block_k, block)],
                         span->numbers[sum_at(block_k, block)]};
}

INLINE const int16_t *sub_block_sums(const Int8Span *span, int sub_block) {
    return sub_block == 16 ? span->sums_of_16 : span->sums_of_32;
}

/* Table 4g + j covers k = 16g + j + {0, 8, 4, 12}: the four codes of one packed byte, in the order
 * in which two shifts gather their bits. Entry i sums them with + where i has a 1, else with -. */
typedef struct {
    int8_t tables[SPAN / 4][16];
    BlockTotals blocks[SPAN / 32]; /* half the tables' scale; the activations' own sum */
} LutSpan;

static const int LUT_ORDER[4] = {0, 8, 4, 12};

typedef struct {
    float values[SPAN];
    float padding[16]; /* keeps a tile's rows out of each other's cache sets */
} FloatSpan;

/* int8_row: x is about scale * (code - zero_point). Its blocks have a scale of 1. */
typedef struct {
    float scale, zero_point;
} RowRange;

static inline size_t prepared_span_bytes(lowgemm_compute compute) {
    if (compute == LOWGEMM_COMPUTE_LUT) return sizeof(LutSpan);
    return compute == LOWGEMM_COMPUTE_FP32 ? sizeof(FloatSpan) : sizeof(Int8Span);
}

/* The prepared rows for each input row. */
static inline size_t terms_of(lowgemm_compute compute) {
    return compute == LOWGEMM_COMPUTE_INT16 ? 2 : 1;
}

static inline size_t lut_block_of(const Layout *layout) {
    return smaller((size_t)layout->encoding.block, 64);
}

/* Smaller blocks count as zero, since their scale's inverse would overflow. */
#define SMALLEST_BLOCK 0x1p-100f

/* What rounding leaves is at most 1/2, so this brings it to at most 127. */
#define REMAINDER_GAIN 254.0f

/* code = round(x * inverse). With an inverse of 0 no x is read and every code is 0. */
typedef struct {
    float scale, inverse;
} Quantizer;

/* The largest magnitude comes as bits, because an integer maximum cannot drop a NaN. */
static inline Quantizer symmetric_quantizer(uint32_t largest_bits) {
    float largest = float_from_bits(largest_bits);
    if (largest_bits >= INFINITY_BITS) return (Quantizer){NAN, 0};
    if (largest < SMALLEST_BLOCK) return (Quantizer){0, 0};
    return (Quantizer){largest / 127, 127 / largest};
}

/* Maps a row's range, which includes 0, onto -128 to 127. Returns the inverse scale. */
static inline float fit_row_range(float lowest, float highest, uint32_t largest_bits,
                                  RowRange *range) {
    Quantizer symmetric = symmetric_quantizer(largest_bits);
    *range = (RowRange){symmetric.scale, 0};
    if (symmetric.inverse == 0) return 0;
    double width = (double)highest - (double)lowest;
    float inverse = (float)(255 / width);
    *range = (RowRange){(float)(width / 255), round_to_whole(-128 - lowest * inverse)};
    return inverse;
}

/* Fills in a lut block's totals, and returns the inverse of its tables' scale. */
static inline float fit_lut_block(const float *x, size_t count, BlockTotals *totals) {
    float sums[4] = {0};
    uint32_t largest = 0;
    for (const float *group = x; group < x + count; group += 16)
        for (int j = 0; j < 4; j++) {
            float a = group[j], b = group[j + 8], c = group[j + 4], d = group[j + 12];
            uint32_t reach = bits_of_float(fabsf(a) + fabsf(b) + fabsf(c) + fabsf(d));
            largest = reach > largest ? reach : largest;
            sums[j] += (a + b) + (c + d);
        }
    Quantizer quantizer = symmetric_quantizer(largest);
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    *totals = (BlockTotals){quantizer.scale / 2, quantizer.inverse == 0 ? 0 : sum};
    return quantizer.inverse;
}

#endif
