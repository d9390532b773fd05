/* Checks the arguments of a product, before anything is written. */
#include "errors.h"
#include "product.h"
#include "structs.h"

#define LUT_NEEDS "x.compute: lut needs plain 2-bit weights in blocks of 32 and up, got "

static lowgemm_status refuse_lut(const lowgemm_weights *weights) {
    if (weights->ggml_type)
        return FAIL(LOWGEMM_UNSUPPORTED, LUT_NEEDS "%s", lowgemm_ggml_name(weights->ggml_type));
    return FAIL(LOWGEMM_UNSUPPORTED, LUT_NEEDS "%d-bit weights in blocks of %d",
                weights->layout.encoding.bits, weights->layout.encoding.block);
}

lowgemm_status lowgemm_make_product(const lowgemm_weights *weights, lowgemm_compute compute,
                                    size_t rows, Product *product) {
    TRY(check_pointer("weights", weights));
    if ((unsigned)compute > LOWGEMM_COMPUTE_FP32)
        return FAIL(LOWGEMM_INVALID, "x.compute: expected a lowgemm_compute, got %d", (int)compute);
    if (rows > MAX_ROWS)
        return FAIL(LOWGEMM_INVALID, "x.rows: expected at most %zu, got %zu", MAX_ROWS, rows);
    const Kernel *kernel =
        lowgemm_find_kernel(weights->tier, weights->layout.class_id, compute, rows);
    if (!kernel) return refuse_lut(weights);
    *product = (Product){weights, kernel, compute, rows, 0, weights->layout.n};
    return LOWGEMM_OK;
}

static lowgemm_status check_input_type(const lowgemm_input *x) {
    if (x->type != LOWGEMM_I8) {
        if (x->row_scales || x->row_zero_points)
            return FAIL(LOWGEMM_INVALID, "x.%s: expected NULL unless x.type is I8",
                        x->row_scales ? "row_scales" : "row_zero_points");
        return lowgemm_check_float_type("x.type", x->type);
    }
    if (x->compute != LOWGEMM_COMPUTE_INT8_ROW)
        return FAIL(LOWGEMM_INVALID, "x.compute: expected INT8_ROW when x.type is I8, got %d",
                    (int)x->compute);
    if (x->rows == 0) return LOWGEMM_OK;
    TRY(check_pointer("x.row_scales", x->row_scales));
    TRY(check_pointer("x.row_zero_points", x->row_zero_points));
    for (size_t row = 0; row < x->rows; row++)
        if (x->row_zero_points[row] < INT8_MIN || x->row_zero_points[row] > INT8_MAX)
            return FAIL(LOWGEMM_INVALID, "x.row_zero_points[%zu]: expected -128 to 127, got %d",
                        row, (int)x->row_zero_points[row]);
    return LOWGEMM_OK;
}

static lowgemm_status check_row_list(const char *name, const void *const *list, size_t rows,
                                     bool also_strided) {
    if (also_strided)
        return FAIL(LOWGEMM_INVALID, "%s.row_list: expected no data and no stride beside it", name);
    for (size_t row = 0; row < rows; row++)
        if (!list[row])
            return FAIL(LOWGEMM_INVALID, "%s.row_list[%zu]: expected a pointer, got NULL", name,
                        row);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_input(const Product *product, const lowgemm_input *given,
                                   lowgemm_input *x) {
    *x = *given;
    size_t extent;
    TRY(check_input_type(x));
    if (x->row_list) return check_row_list("x", x->row_list, x->rows, x->data || x->stride);
    TRY(lowgemm_check_stride("x.stride", &x->stride, x->rows, product->weights->layout.k,
                             size_of_type(x->type), &extent));
    return extent ? check_pointer("x.data", x->data) : LOWGEMM_OK;
}

/* Orders floats as integers, in any floating-point state. NaNs lie beyond infinity. */
static int32_t rank_of(const float *value) {
    uint32_t bits = load_raw(value, 0, sizeof *value);
    int32_t magnitude = (int32_t)(bits & MAGNITUDE_BITS);
    return bits >> 31 ? -magnitude : magnitude;
}

static lowgemm_status check_clamp(const lowgemm_output *y) {
    int32_t min = rank_of(&y->min), max = rank_of(&y->max);
    if (!y->clamp && (min || max))
        return FAIL(LOWGEMM_INVALID, "y.clamp: expected true when y.min or y.max is set");
    if (min < -INFINITY_BITS || min > max || max > INFINITY_BITS)
        return FAIL(LOWGEMM_INVALID,
                    "y.min, y.max: expected a clamp with min <= max and no NaN, got %g and %g",
                    (double)y->min, (double)y->max);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_output(const Product *product, const lowgemm_output *given,
                                    lowgemm_output *y) {
    TRY(READ_STRUCT("y", given, y));
    size_t n = product->columns, extent;
    TRY(lowgemm_check_float_type("y.type", y->type));
    TRY(check_clamp(y));
    if (y->row_list) {
        TRY(check_row_list("y", (const void *const *)y->row_list, product->rows,
                           y->data || y->stride));
    } else {
        TRY(lowgemm_check_stride("y.stride", &y->stride, product->rows, n, size_of_type(y->type),
                                 &extent));
        if (extent) TRY(check_pointer("y.data", y->data));
    }
    return lowgemm_check_apart(product, y, "y.bias", one_run(y->bias, n * sizeof *y->bias));
}

static bool touches(Region region, uintptr_t start, uintptr_t end) {
    uintptr_t base = (uintptr_t)region.start;
    if (end <= base || start >= base + (region.count - 1) * region.stride + region.bytes)
        return false;
    if (start < base + region.bytes) return true;
    size_t first_ending_later = (start - base - region.bytes) / region.stride + 1;
    return base + first_ending_later * region.stride < end;
}

/* Exact, because X and Y may well be interleaved slices of one matrix. */
lowgemm_status lowgemm_check_apart(const Product *product, const lowgemm_output *y,
                                   const char *name, Region other) {
    if (product->rows == 0 || other.count == 0) return LOWGEMM_OK;
    size_t row_bytes = product->columns * size_of_type(y->type);
    if (!y->row_list && !touches(other, (uintptr_t)y->data,
                                 (uintptr_t)output_row(y, product->rows - 1) + row_bytes))
        return LOWGEMM_OK;
    for (size_t row = 0; row < product->rows; row++) {
        uintptr_t start = (uintptr_t)output_row(y, row);
        if (touches(other, start, start + row_bytes))
            return FAIL(LOWGEMM_INVALID, "y.%s: output row %zu overlaps %s",
                        y->row_list ? "row_list" : "data", row, name);
    }
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_input_apart(const Product *product, const lowgemm_output *y,
                                         const lowgemm_input *x, size_t k) {
    size_t size = size_of_type(x->type);
    TRY(lowgemm_check_apart(product, y, "the input x.data",
                            (Region){x->data, x->rows, k * size, x->stride * size}));
    if (x->type != LOWGEMM_I8) return LOWGEMM_OK;
    TRY(lowgemm_check_apart(product, y, "x.row_scales",
                            one_run(x->row_scales, x->rows * sizeof(float))));
    return lowgemm_check_apart(product, y, "x.row_zero_points",
                               one_run(x->row_zero_points, x->rows * sizeof(int32_t)));
}
