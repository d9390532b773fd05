#include "bound.h"

#include <math.h>

/* Keeps a NaN, unlike fmax(). */
static double larger_magnitude(double so_far, double value) {
    return isnan(value) || fabs(value) > so_far ? fabs(value) : so_far;
}

static double largest_of(lowgemm_type type, const void *array, size_t first, size_t count) {
    double largest = 0;
    for (size_t i = first; i < first + count; i++)
        largest = larger_magnitude(largest, load_element(type, array, i));
    return largest;
}

static double ggml_reach(const Source *source, size_t n) {
    GgmlBlockInfo info = source->format->ggml;
    if (info.scale_bytes == 1 || info.scattered) return 0; /* the weights are the only terms */
    size_t blocks = source->k / info.weights;
    double scale = 0;
    for (size_t b = n * blocks; b < (n + 1) * blocks; b++) {
        const unsigned char *scales = source->codes.data + b * info.bytes + info.scale_offset;
        scale = larger_magnitude(scale, largest_of(LOWGEMM_F16, scales, 0, info.scale_count));
    }
    /* A minimum can cancel a 5-bit code times a 6-bit sub-scale. Otherwise only lut's 2-bit codes
     * appear on their own. */
    return scale * (info.scale_count == 2 ? 32 * 64 : 4);
}

static double tensors_reach(const Source *source, size_t n) {
    const Format *format = source->format;
    size_t blocks = source->scales.bytes / element_bytes(format->scale_type) / source->n;
    double codes = 1 << format->bits;
    if (source->zero_points.data && format->zero_point_type != LOWGEMM_PACKED)
        codes += largest_of(format->zero_point_type, source->zero_points.data, n * blocks, blocks);
    /* Code times activation can overflow before a small scale is applied. */
    if (codes > 0x1p20) return INFINITY;
    return codes * largest_of(format->scale_type, source->scales.data, n * blocks, blocks);
}

Column measure_column(const Source *source, const Dense *dense, size_t n) {
    bool ggml = source->format->family == FAMILY_GGML;
    Column column = {.k = dense->k,
                     .reach = ggml ? ggml_reach(source, n) : tensors_reach(source, n)};
    for (const float *w = dense->values + n * dense->k, *end = w + dense->k; w < end; w++) {
        column.sum += fabsf(*w);
        column.reach = larger_magnitude(column.reach, *w);
    }
    return column;
}

double rounding_bound(Column column, lowgemm_compute compute, double largest) {
    double k = (double)column.k;
    if (!((largest + 1) * (column.reach + 0x1p20) * k < 0x1p115)) return INFINITY;
    /* fp32 rounds at each k. The others round at most twice a block, and int8_row subtracts two
     * such sums. */
    double roundings = 24 + (compute == LOWGEMM_COMPUTE_FP32 ? k : k / 4);
    double underflow = (largest + 1) * k * 0x1p-120;
    return roundings * 0x1p-24 * largest * column.reach * k + underflow;
}

double quantizing_bound(Column column, lowgemm_compute compute, double largest) {
    double flushed = 0x1p-100 * column.reach * (double)column.k; /* smaller blocks count as zero */
    switch (compute) {
    case LOWGEMM_COMPUTE_INT8: return flushed + largest / 254 * column.sum;
    case LOWGEMM_COMPUTE_INT16: return flushed + largest / 254 / 254 * column.sum;
    /* A whole step, since the zero point is rounded too. */
    case LOWGEMM_COMPUTE_INT8_ROW: return flushed + largest * 2 / 255 * column.sum;
    /* Four activations share an entry, off by largest / 127, in planes worth 1 and 2 scales. */
    case LOWGEMM_COMPUTE_LUT:
        return flushed + largest / 127 * 3 * (column.reach / 4) * ceil((double)column.k / 16) * 4;
    default: return 0;
    }
}
