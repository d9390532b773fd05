/* The reference: the contract in plain C, one column at a time. It shares no loop with the vector
 * tiers, and `lowgemm check` holds them to its bits. */
#include "kernels/scalar/scalar.h"

/* One span of one column. */
typedef struct {
    const Layout *layout;
    const SpanShape *shape;
    Decoded span;
    union {
        int16_t values[SPAN];         /* int8: times the sub-scale */
        uint8_t indexes[SPAN / 4][2]; /* lut: for each table, the low and the high bits */
        float weights[SPAN];          /* fp32 */
    };
} Column;

static void expand_column(lowgemm_compute compute, Column *w) {
    const Encoding *encoding = &w->layout->encoding;
    if (compute == LOWGEMM_COMPUTE_FP32) {
        lowgemm_dequantize_span(w->layout, &w->span, w->shape->k, w->weights);
    } else if (compute == LOWGEMM_COMPUTE_LUT) {
        memset(w->indexes, 0, sizeof w->indexes);
        for (size_t table = 0; table < w->shape->k / 4; table++)
            for (int i = 0; i < 4; i++) {
                int code = w->span.codes[table / 4 * 16 + table % 4 + (size_t)LUT_ORDER[i]];
                w->indexes[table][0] |= (uint8_t)((code & 1) << i);
                w->indexes[table][1] |= (uint8_t)((code >> 1) << i);
            }
    } else {
        for (unsigned k = 0; k < w->shape->k; k++) {
            int sub_scale =
                encoding->sub_block ? w->span.sub_scales[k / (unsigned)encoding->sub_block] : 1;
            w->values[k] = (int16_t)(value_of(encoding, w->span.codes[k]) * sub_scale);
        }
    }
}

static int32_t side_sum(const Column *w, const Int8Span *x) {
    const Encoding *encoding = &w->layout->encoding;
    const int16_t *sums = sub_block_sums(x, encoding->sub_block);
    int32_t side = 0;
    for (int i = 0; i < SPAN / encoding->sub_block; i++)
        side += sums[i] * (encoding->scaling == SUB_MINIMUM ? w->span.sub_minimums[i]
                                                            : w->span.sub_scales[i]);
    return side;
}

static float add_int8_span(bool fused, const Column *w, const Int8Span *x, float total) {
    const Encoding *encoding = &w->layout->encoding;
    size_t block = (size_t)encoding->block;
    for (size_t b = 0; b < w->shape->blocks; b++) {
        int32_t dot = 0;
        for (size_t k = b * block, end = smaller(k + block, w->shape->k); k < end; k++)
            dot += w->values[k] * x->codes[k];
        float a = x->numbers[scale_at(block, b)], sum = x->numbers[sum_at(block, b)];
        float scale = a * lowgemm_scale_of(encoding, &w->span, b),
              offset = offset_of(encoding, &w->span, b);
        if (encoding->scaling == SUB_ZERO_POINT) dot -= encoding->constant_offset * side_sum(w, x);
        float centred = (float)dot;
        if (encoding->scaling == ZERO_POINT) centred = multiply_add(fused, -offset, sum, centred);
        total = multiply_add(fused, centred, scale, total);
        if (encoding->scaling == MINIMUM) total = multiply_add(fused, offset, a * sum, total);
        if (encoding->scaling == SUB_MINIMUM)
            total = multiply_add(fused, -(float)side_sum(w, x), a * offset, total);
    }
    return total;
}

static float add_lut_span(bool fused, const Column *w, const LutSpan *x, float total) {
    const Encoding *encoding = &w->layout->encoding;
    size_t block = lut_block_of(w->layout);
    for (size_t k = 0; k < w->shape->k; k += block) {
        int32_t dot = 0;
        for (size_t table = k / 4; table < (k + block) / 4; table++)
            dot +=
                x->tables[table][w->indexes[table][0]] + 2 * x->tables[table][w->indexes[table][1]];
        BlockTotals totals = x->blocks[k / block];
        size_t b = k / (size_t)encoding->block;
        float centred = multiply_add(fused, 1.5f - offset_of(encoding, &w->span, b), totals.sum,
                                     (float)dot * totals.scale);
        total = multiply_add(fused, centred, lowgemm_scale_of(encoding, &w->span, b), total);
    }
    return total;
}

static float add_span(bool fused, lowgemm_compute compute, const Column *w, const void *x,
                      float total) {
    if (compute == LOWGEMM_COMPUTE_INT8) return add_int8_span(fused, w, x, total);
    if (compute == LOWGEMM_COMPUTE_LUT) return add_lut_span(fused, w, x, total);
    for (size_t k = 0; k < w->shape->k; k++)
        total = multiply_add(fused, ((const FloatSpan *)x)->values[k], w->weights[k], total);
    return total;
}

static void multiply(bool fused, lowgemm_compute compute, const Task *task) {
    size_t columns = task->strips * STRIP;
    memset(task->totals, 0, task->rows * columns * sizeof *task->totals);
    Column w = {.layout = task->layout};
    for (size_t column = 0; column < columns; column++)
        for (size_t span = 0; span < task->layout->spans; span++) {
            w.shape = shape_of_span(task->layout, span);
            lowgemm_read_span(task->layout, task->packed, column, span, &w.span);
            expand_column(compute, &w);
            const uint8_t *x = task->prepared + span * task->span_stride;
            for (size_t row = 0; row < task->rows; row++, x += prepared_span_bytes(compute)) {
                float *total = &task->totals[row * columns + column];
                *total = add_span(fused, compute, &w, x, *total);
            }
        }
}

static void run_epilogue(const Epilogue *e) {
    const lowgemm_output *y = e->y;
    for (size_t r = 0; r < e->rows; r++)
        for (size_t c = 0; c < e->columns; c++) {
            size_t row = e->first_row + r, column = e->first_column + c;
            const float *total = e->totals + r * e->terms * e->totals_stride + c;
            float value = e->terms == 2 ? total[0] + total[e->totals_stride] : total[0];
            if (e->ranges)
                value = (value - e->ranges[r].zero_point * e->column_sums[c]) * e->ranges[r].scale;
            if (e->scale) value *= *e->scale;
            if (y->bias) value += load_number(y->bias, column, LOWGEMM_F32);
            if (y->clamp && isfinite(value))
                value = value < y->min ? y->min : value > y->max ? y->max : value;
            if (e->mix)
                value = value * e->mix[row] + load_number(output_row(y, row), column, y->type);
            store_number(output_row(y, row), column, y->type, value);
        }
}

#define DEFINE_KERNEL(name, fused, compute)                                                        \
    static void name(const Task *task) {                                                           \
        multiply(fused, compute, task);                                                            \
    }

DEFINE_KERNEL(int8_kernel, false, LOWGEMM_COMPUTE_INT8)
DEFINE_KERNEL(lut_kernel, false, LOWGEMM_COMPUTE_LUT)
DEFINE_KERNEL(fp32_kernel, false, LOWGEMM_COMPUTE_FP32)
DEFINE_KERNEL(fused_int8_kernel, true, LOWGEMM_COMPUTE_INT8)
DEFINE_KERNEL(fused_lut_kernel, true, LOWGEMM_COMPUTE_LUT)
DEFINE_KERNEL(fused_fp32_kernel, true, LOWGEMM_COMPUTE_FP32)

static const Kernel UNFUSED[] = {SCALAR_KERNEL("int8", LOWGEMM_COMPUTE_INT8, int8_kernel),
                                 SCALAR_KERNEL("lut", LOWGEMM_COMPUTE_LUT, lut_kernel),
                                 SCALAR_KERNEL("fp32", LOWGEMM_COMPUTE_FP32, fp32_kernel),
                                 {0}};
static const Kernel FUSED[] = {SCALAR_KERNEL("int8", LOWGEMM_COMPUTE_INT8, fused_int8_kernel),
                               SCALAR_KERNEL("lut", LOWGEMM_COMPUTE_LUT, fused_lut_kernel),
                               SCALAR_KERNEL("fp32", LOWGEMM_COMPUTE_FP32, fused_fp32_kernel),
                               {0}};

const Kernels lowgemm_kernels_scalar = {false,
                                        lowgemm_scalar_write_codes,
                                        lowgemm_scalar_prepare,
                                        run_epilogue,
                                        lowgemm_floats_unfused,
                                        lowgemm_activate_unfused,
                                        &lowgemm_attention_unfused,
                                        &lowgemm_int16_attention_unfused,
                                        &lowgemm_recurrence_unfused,
                                        UNFUSED};
const Kernels lowgemm_kernels_scalar_fused = {true,
                                              lowgemm_scalar_write_codes,
                                              lowgemm_scalar_prepare,
                                              run_epilogue,
                                              lowgemm_floats_fused,
                                              lowgemm_activate_fused,
                                              &lowgemm_attention_fused,
                                              &lowgemm_int16_attention_fused,
                                              &lowgemm_recurrence_fused,
                                              FUSED};
