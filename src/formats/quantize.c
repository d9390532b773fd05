/* Quantizes a float matrix to the MatMulNBits form. */
#include "base/structs.h"
#include "formats/grids.h"
#include "formats/source.h"

#include <float.h>

/* An input that was silent when it was measured may not always be. */
#define LEAST_IMPORTANCE 0x1p-20f

static void quantize_block(float *weights, const float *importance, const Encoding *encoding,
                           size_t b, Decoded *span) {
    size_t count = (size_t)encoding->block;
    /* As integers, positive floats keep their order, and so do the magnitudes of negative ones. */
    int32_t high_bits = 0, low_bits = 0;
    for (size_t k = 0; k < count; k++) {
        int32_t bits = (int32_t)bits_of_float(weights[k]), negated = bits ^ INT32_MIN;
        high_bits = bits > high_bits ? bits : high_bits;
        low_bits = negated > low_bits ? negated : low_bits;
    }
    uint8_t *codes = span->codes + b * count;
    span->scales[b] = 0;
    const bool has_float_zero = encoding->offsets == STORED_F16;
    const int middle = encoding->constant_offset;
    span->offsets[b] = has_float_zero ? f16_from_float((float)middle) : (uint32_t)middle;
    memset(codes, middle, count);
    if (high_bits == 0 && low_bits == 0) return;

    /* A power of two, so that scaling by it and back is exact. */
    size_t exponent = larger((size_t)high_bits, (size_t)low_bits) >> 23;
    float unit = float_from_bits((uint32_t)smaller(larger(exponent, 1), 253) << 23);
    float to_unit = 1 / unit;
    for (size_t k = 0; k < count; k++) weights[k] *= to_unit;
    Grid grid = best_grid(&(Block){weights, importance, count, has_float_zero},
                          plain_grid(-float_from_bits((uint32_t)low_bits) * to_unit,
                                     float_from_bits((uint32_t)high_bits) * to_unit, encoding->bits,
                                     encoding->offsets != STORED_CONSTANT));

    /* Keep the outermost level finite, and choose levels for the numbers as they are stored. */
    const uint32_t offset =
        has_float_zero ? f16_from_float(zero_point_of(grid)) : (uint32_t)-grid.lowest;
    const float zero_point = has_float_zero ? float_from_f16(offset) : (float)offset;
    const float above = grid.highest - grid.lowest - zero_point;
    const float limit = FLT_MAX * (1 - FLT_EPSILON) / (zero_point > above ? zero_point : above);
    float scale = grid.scale * unit;
    scale = scale > limit ? limit : scale < -limit ? -limit : scale;
    if (scale == 0) return;
    const float inverse = 1 / (scale * to_unit);
    grid.shift = (-grid.lowest - zero_point) * (scale * to_unit);
    for (size_t k = 0; k < count; k++)
        codes[k] = (uint8_t)(level_of(weights[k], inverse, grid) - grid.lowest);
    span->scales[b] = bits_of_float(scale);
    span->offsets[b] = offset;
}

/* Within each block, the most important input gets 1. The padding gets 0. */
static void scale_importance(const float *given, size_t count, size_t block, float scaled[SPAN]) {
    memset(scaled, 0, SPAN * sizeof *scaled);
    for (size_t first = 0; first < count; first += block) {
        const size_t end = smaller(first + block, count);
        float most = 0;
        for (size_t k = first; k < end; k++) most = given[k] > most ? given[k] : most;
        for (size_t k = first; k < end; k++) {
            const float share = most > 0 ? given[k] / most : 1;
            scaled[k] = share > LEAST_IMPORTANCE ? share : LEAST_IMPORTANCE;
        }
    }
}

static const void *row_of(const lowgemm_matrix *matrix, size_t row) {
    return (const uint8_t *)matrix->data + row * matrix->stride * size_of_type(matrix->type);
}

static void decode(const Source *source, Piece piece, Decoded *decoded) {
    const Encoding *encoding = &source->contents.encoding;
    const size_t block = (size_t)encoding->block;
    const float *given = source->matrix.importance;
    float importance[SPAN];
    if (given) scale_importance(given + piece.first, piece.count, block, importance);
    for (size_t i = 0; i < piece.columns; i++) {
        const void *row = row_of(&source->matrix, piece.first_column + i);
        float weights[SPAN] = {0};
        for (size_t k = 0; k < piece.count; k++)
            weights[k] = load_number(row, piece.first + k, source->matrix.type);
        for (size_t b = 0; b * block < piece.count; b++)
            quantize_block(weights + b * block, given ? importance + b * block : NULL, encoding, b,
                           &decoded[i]);
    }
}

/* By their bits, which leaves the floating-point state alone. */
static lowgemm_status check_finite(const Source *source, size_t first, size_t end) {
    const lowgemm_matrix *matrix = &source->matrix;
    for (size_t k = 0; matrix->importance && first == 0 && k < matrix->k; k++) {
        const uint32_t bits = load_raw(matrix->importance, k, sizeof(float));
        if (bits >= INFINITY_BITS && bits << 1)
            return FAIL(LOWGEMM_INVALID, "importance[%zu]: expected a finite number, 0 or more", k);
    }
    size_t size = size_of_type(matrix->type);
    uint32_t exponent = matrix->type == LOWGEMM_F32   ? INFINITY_BITS
                        : matrix->type == LOWGEMM_F16 ? 0x7c00
                                                      : 0x7f80;
    for (size_t n = first; n < end; n++) {
        const void *row = row_of(matrix, n);
        for (size_t k = 0; k < matrix->k; k++)
            if ((load_raw(row, k, size) & exponent) == exponent)
                return FAIL(LOWGEMM_INVALID,
                            "data[%zu][%zu]: expected a finite weight, got NaN or infinity", n, k);
    }
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_matrix_data(lowgemm_matrix *matrix) {
    size_t extent;
    TRY(lowgemm_check_stride("stride", &matrix->stride, matrix->n, matrix->k,
                             size_of_type(matrix->type), &extent));
    if (matrix->data_bytes < extent)
        return FAIL(LOWGEMM_INVALID, "data_bytes: expected at least %zu, got %zu", extent,
                    matrix->data_bytes);
    return check_pointer("data", matrix->data);
}

lowgemm_status lowgemm_read_matrix(const lowgemm_matrix *given, bool tensors, Source *source) {
    lowgemm_matrix *matrix = &source->matrix;
    Encoding encoding;
    TRY(READ_STRUCT("source", given, matrix));
    TRY(lowgemm_check_shape(matrix->n, matrix->k));
    TRY(lowgemm_nbits_encoding(matrix->bits, matrix->block_size, &encoding));
    TRY(lowgemm_check_float_type("type", matrix->type));
    if (matrix->asymmetric) encoding.offsets = matrix->importance ? STORED_F16 : STORED_PACKED;
    source->contents = (Contents){.encoding = encoding, .n = matrix->n, .k = matrix->k};
    source->check = check_finite;
    source->decode = decode;
    return tensors ? lowgemm_check_matrix_data(matrix) : LOWGEMM_OK;
}
