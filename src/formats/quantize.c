/* Quantizes a float matrix to the MatMulNBits form.
 *
 * Each block tries a few grids and keeps the one with the least squared error. The first is the
 * plain round-to-nearest grid, so the result is never worse than that. */
#include "base/structs.h"
#include "formats/source.h"

#include <float.h>
#include <math.h>

enum { WAYS = 16 }; /* partial sums, which let the compiler vectorize in a fixed order */

/* A grid covers these shares of the block's range: a finer one that clips the ends can win. */
static const float COVERAGES[] = {1.0f, 1.05f, 0.93f, 0.8f};

/* weight = level * scale, for whole levels from lowest to highest; the zero point is -lowest. */
typedef struct {
    float scale, lowest, highest;
} Grid;

typedef struct {
    float error, best_scale; /* the least-squares scale for the levels that the grid chose */
} Fit;

INLINE float level_of(float weight, float inverse, Grid grid) {
    float level = weight * inverse;
    level = level > grid.lowest ? level : grid.lowest;
    return round_to_whole(level < grid.highest ? level : grid.highest);
}

static Fit fit_grid(const float *weights, size_t count, Grid grid) {
    float inverse = 1 / grid.scale, errors[WAYS] = {0}, products[WAYS] = {0}, squares[WAYS] = {0};
    for (size_t k = 0; k < count; k += WAYS)
        for (size_t i = 0; i < WAYS; i++) {
            float level = level_of(weights[k + i], inverse, grid);
            float miss = weights[k + i] - level * grid.scale;
            errors[i] += miss * miss;
            products[i] += miss * level;
            squares[i] += level * level;
        }
    for (size_t half = WAYS / 2; half; half /= 2)
        for (size_t i = 0; i < half; i++) {
            errors[i] += errors[half + i];
            products[i] += products[half + i];
            squares[i] += squares[half + i];
        }
    float step = squares[0] > 0 ? products[0] / squares[0] : 0;
    return (Fit){errors[0] - step * products[0], grid.scale + step};
}

static Grid plain_grid(float low, float high, int bits, bool asymmetric) {
    float top = (float)((1 << bits) - 1), zero_point = (float)(1 << (bits - 1));
    /* The lowest code reaches one step further than the highest, so it takes the largest weight. */
    float scale = (high > -low ? high : low) / -zero_point;
    if (asymmetric) {
        scale = (high - low) / top;
        zero_point = round_to_whole(-low / scale);
    }
    return (Grid){scale, -zero_point, top - zero_point};
}

/* `weights` has a largest magnitude near 1, so nothing here overflows or underflows. */
static Grid best_grid(const float *weights, size_t count, Grid plain) {
    Grid best = plain;
    float least = INFINITY;
    for (size_t i = 0; i < sizeof COVERAGES / sizeof *COVERAGES; i++) {
        Grid grid = {plain.scale * COVERAGES[i], plain.lowest, plain.highest};
        Fit fit = fit_grid(weights, count, grid);
        if (fit.error < least) {
            least = fit.error;
            best.scale = fit.best_scale;
        }
    }
    return best;
}

static void quantize_block(float *weights, const Encoding *encoding, size_t b, Decoded *span) {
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
    span->offsets[b] = (uint32_t)encoding->constant_offset;
    memset(codes, encoding->constant_offset, count);
    if (high_bits == 0 && low_bits == 0) return;

    /* A power of two, so that scaling by it and back is exact. */
    size_t exponent = larger((size_t)high_bits, (size_t)low_bits) >> 23;
    float unit = float_from_bits((uint32_t)smaller(larger(exponent, 1), 253) << 23);
    float to_unit = 1 / unit;
    for (size_t k = 0; k < count; k++) weights[k] *= to_unit;
    Grid grid = best_grid(weights, count,
                          plain_grid(-float_from_bits((uint32_t)low_bits) * to_unit,
                                     float_from_bits((uint32_t)high_bits) * to_unit, encoding->bits,
                                     encoding->offsets == STORED_PACKED));

    /* Keep the outermost level finite, and choose levels for the scale as it is stored. */
    float limit =
        FLT_MAX * (1 - FLT_EPSILON) / (-grid.lowest > grid.highest ? -grid.lowest : grid.highest);
    float scale = grid.scale * unit;
    scale = scale > limit ? limit : scale < -limit ? -limit : scale;
    if (scale == 0) return;
    float inverse = 1 / (scale * to_unit);
    for (size_t k = 0; k < count; k++)
        codes[k] = (uint8_t)(level_of(weights[k], inverse, grid) - grid.lowest);
    span->scales[b] = bits_of_float(scale);
    span->offsets[b] = (uint32_t)-grid.lowest;
}

static const void *row_of(const lowgemm_matrix *matrix, size_t row) {
    return (const uint8_t *)matrix->data + row * matrix->stride * size_of_type(matrix->type);
}

static void decode(const Source *source, Piece piece, Decoded *decoded) {
    const Encoding *encoding = &source->contents.encoding;
    const size_t block = (size_t)encoding->block;
    for (size_t i = 0; i < piece.columns; i++) {
        const void *row = row_of(&source->matrix, piece.first_column + i);
        float weights[SPAN] = {0};
        for (size_t k = 0; k < piece.count; k++)
            weights[k] = load_number(row, piece.first + k, source->matrix.type);
        for (size_t b = 0; b * block < piece.count; b++)
            quantize_block(weights + b * block, encoding, b, &decoded[i]);
    }
}

/* By their bits, which leaves the floating-point state alone. */
static lowgemm_status check_finite(const Source *source, size_t first, size_t end) {
    const lowgemm_matrix *matrix = &source->matrix;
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
    if (matrix->asymmetric) encoding.offsets = STORED_PACKED;
    source->contents = (Contents){.encoding = encoding, .n = matrix->n, .k = matrix->k};
    source->check = check_finite;
    source->decode = decode;
    return tensors ? lowgemm_check_matrix_data(matrix) : LOWGEMM_OK;
}
