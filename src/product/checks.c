#include "product/checks.h"

#include "base/structs.h"
#include "weights/weights.h"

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
    return check_pointer("x.row_zero_points", x->row_zero_points);
}

static lowgemm_status check_list_alone(const char *name, bool also_strided) {
    if (!also_strided) return LOWGEMM_OK;
    return FAIL(LOWGEMM_INVALID, "%s.row_list: expected no data and no stride beside it", name);
}

lowgemm_status lowgemm_check_input(lowgemm_input *x, size_t k) {
    size_t extent;
    TRY(check_input_type(x));
    if (x->row_list) return check_list_alone("x", x->data || x->stride);
    TRY(lowgemm_check_stride("x.stride", &x->stride, x->rows, k, size_of_type(x->type), &extent));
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

lowgemm_status lowgemm_check_output(const lowgemm_output *given, size_t rows, size_t columns,
                                    lowgemm_output *y) {
    size_t extent;
    TRY(READ_STRUCT("y", given, y));
    TRY(lowgemm_check_float_type("y.type", y->type));
    TRY(check_clamp(y));
    if (y->row_list) return check_list_alone("y", y->data || y->stride);
    TRY(lowgemm_check_stride("y.stride", &y->stride, rows, columns, size_of_type(y->type),
                             &extent));
    return extent ? check_pointer("y.data", y->data) : LOWGEMM_OK;
}

lowgemm_status lowgemm_refuse_row_lists(const lowgemm_input *x, const lowgemm_output *y) {
    if (!x->row_list && !y->row_list) return LOWGEMM_OK;
    return FAIL(LOWGEMM_UNSUPPORTED, "%s.row_list: only the stages take a list of rows",
                x->row_list ? "x" : "y");
}

/* ---- A share of the rows ---- */

static lowgemm_status check_list(const char *name, const void *const *list, size_t first,
                                 size_t end) {
    for (size_t row = first; list && row < end; row++)
        if (!list[row])
            return FAIL(LOWGEMM_INVALID, "%s.row_list[%zu]: expected a pointer, got NULL", name,
                        row);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_input_rows(const lowgemm_input *x, size_t part, size_t parts) {
    const size_t first = part_start(x->rows, part, parts),
                 end = part_start(x->rows, part + 1, parts);
    for (size_t row = first; x->row_zero_points && row < end; row++)
        if (x->row_zero_points[row] < INT8_MIN || x->row_zero_points[row] > INT8_MAX)
            return FAIL(LOWGEMM_INVALID, "x.row_zero_points[%zu]: expected -128 to 127, got %d",
                        row, (int)x->row_zero_points[row]);
    return check_list("x", x->row_list, first, end);
}

lowgemm_status lowgemm_check_output_rows(const OutputRows *rows) {
    return check_list("y", (const void *const *)rows->y->row_list, rows->first, rows->end);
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
lowgemm_status lowgemm_check_apart(const OutputRows *rows, const char *name, Region other) {
    if (rows->first == rows->end || other.count == 0) return LOWGEMM_OK;
    const lowgemm_output *y = rows->y;
    const size_t row_bytes = rows->columns * size_of_type(y->type);
    if (!y->row_list &&
        !touches(other, (uintptr_t)y->data, (uintptr_t)output_row(y, rows->end - 1) + row_bytes))
        return LOWGEMM_OK;
    for (size_t row = rows->first; row < rows->end; row++) {
        uintptr_t start = (uintptr_t)output_row(y, row);
        if (touches(other, start, start + row_bytes))
            return FAIL(LOWGEMM_INVALID, "y.%s: output row %zu overlaps %s",
                        y->row_list ? "row_list" : "data", row, name);
    }
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_weights_apart(const OutputRows *rows, const lowgemm_weights *weights) {
    if (!weights || !is_float(weights)) return LOWGEMM_OK;
    const Layout *layout = &weights->layout;
    return lowgemm_check_apart(rows, "the weights",
                               (Region){weights->packed, layout->n,
                                        layout->k * size_of_type(layout->float_type),
                                        layout->row_bytes});
}

lowgemm_status lowgemm_check_input_apart(const OutputRows *rows, const lowgemm_input *x, size_t k) {
    TRY(lowgemm_check_apart(rows, "the input x.data",
                            rows_at(x->data, x->rows, k, x->stride, x->type)));
    if (x->type != LOWGEMM_I8) return LOWGEMM_OK;
    TRY(lowgemm_check_apart(rows, "x.row_scales", one_run(x->row_scales, x->rows * sizeof(float))));
    return lowgemm_check_apart(rows, "x.row_zero_points",
                               one_run(x->row_zero_points, x->rows * sizeof(int32_t)));
}
