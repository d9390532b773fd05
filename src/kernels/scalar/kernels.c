/* The reference: the contract in plain C, one column at a time. It shares no loop with the vector
 * tiers, and `lowgemm check` holds them to its bits. */
#include "kernels/scalar/scalar.h"

/* ---- Packing ---- */

static void write_quad(uint32_t codes, int bits, int quad, uint8_t *lines) {
    const QuadField f = field_of(bits, quad);
    const uint32_t earlier = f.shift ? load_raw(lines + f.at, 0, 4) : 0;
    store_raw(lines + f.at, 0, 4, earlier | (codes & field_mask(f.width)) << f.shift);
    if (f.width < bits)
        store_raw(lines + f.at + LINE, 0, 4, codes >> f.width & field_mask(bits - f.width));
}

static void write_codes(const Span columns[STRIP], int bits, size_t chunks, uint8_t *lines) {
    for (size_t chunk = 0; chunk < chunks; chunk++, lines += (size_t)bits * LINE)
        for (size_t column = 0; column < STRIP; column++)
            for (int quad = 0; quad < 8; quad++)
                write_quad(load_raw(columns[column].codes + 32 * chunk, (size_t)quad, 4), bits,
                           quad, lines + 4 * column);
}

/* ---- Preparing ---- */

static void read_input_span(const RowJob *job, size_t span, float x[SPAN]) {
    size_t first = span * job->layout->full.k, count = real_k_of_span(job->layout, span);
    memset(x, 0, SPAN * sizeof *x);
    for (size_t i = 0; i < count; i++) {
        size_t k = job->order ? job->order[first + i] : first + i;
        x[i] = job->type == LOWGEMM_I8 ? (float)((const int8_t *)job->x)[k]
                                       : load_number(job->x, k, job->type);
    }
}

static uint32_t largest_magnitude(const float *x, size_t count, uint32_t largest) {
    for (size_t k = 0; k < count; k++)
        largest = (uint32_t)larger(largest, bits_of_float(x[k]) & MAGNITUDE_BITS);
    return largest;
}

static int16_t sum_codes(const int8_t *codes, size_t count) {
    int sum = 0;
    for (size_t k = 0; k < count; k++) sum += codes[k];
    return (int16_t)sum;
}

static void sum_blocks(Int8Span *span, size_t block) {
    for (size_t b = 0; b < SPAN / block; b++)
        span->numbers[sum_at(block, b)] = sum_codes(span->codes + b * block, block);
    for (size_t k = 0; block == SPAN && k < SPAN; k += 16) {
        span->sums_of_16[k / 16] = sum_codes(span->codes + k, 16);
        if (k % 32 == 0) span->sums_of_32[k / 32] = sum_codes(span->codes + k, 32);
    }
}

static void quantize_blocks(const float *x, size_t block, size_t terms, Int8Span *spans) {
    for (size_t b = 0; b < SPAN / block; b++) {
        Quantizer quantizer = symmetric_quantizer(largest_magnitude(x + b * block, block, 0));
        spans[0].numbers[scale_at(block, b)] = quantizer.scale;
        if (terms == 2) spans[1].numbers[scale_at(block, b)] = quantizer.scale / REMAINDER_GAIN;
        for (size_t k = b * block; k < (b + 1) * block; k++) {
            float scaled = quantizer.inverse == 0 ? 0 : x[k] * quantizer.inverse;
            float code = round_to_whole(scaled);
            spans[0].codes[k] = (int8_t)code;
            if (terms == 2)
                spans[1].codes[k] = (int8_t)round_to_whole((scaled - code) * REMAINDER_GAIN);
        }
    }
    for (size_t term = 0; term < terms; term++) sum_blocks(&spans[term], block);
}

static float measure_row(const RowJob *job) {
    float lowest = 0, highest = 0;
    uint32_t largest = 0;
    for (size_t k = 0; k < job->layout->k; k++) {
        float x = load_number(job->x, k, job->type);
        lowest = x < lowest ? x : lowest;
        highest = x > highest ? x : highest;
        largest = largest_magnitude(&x, 1, largest);
    }
    return fit_row_range(lowest, highest, largest, job->range);
}

static void quantize_in_range(const float *x, size_t count, float inverse, float zero_point,
                              size_t block, Int8Span *span) {
    for (size_t k = 0; k < SPAN; k++) {
        float code = k >= count || inverse == 0 ? 0 : round_to_whole(x[k] * inverse) + zero_point;
        span->codes[k] = (int8_t)(code < -128 ? -128 : code > 127 ? 127 : code);
    }
    for (size_t b = 0; b < SPAN / block; b++) span->numbers[scale_at(block, b)] = 1;
    sum_blocks(span, block);
}

static void build_tables(const float *x, size_t block, LutSpan *span) {
    for (size_t b = 0; b < SPAN / block; b++) {
        float inverse = fit_lut_block(x + b * block, block, &span->blocks[b]);
        for (size_t table = b * block / 4; table < (b + 1) * block / 4; table++)
            for (int entry = 0; entry < 16; entry++) {
                const float *four = x + table / 4 * 16 + table % 4;
                float sum = 0;
                for (int i = 0; i < 4; i++)
                    sum += entry >> i & 1 ? four[LUT_ORDER[i]] : -four[LUT_ORDER[i]];
                span->tables[table][entry] =
                    (int8_t)(inverse == 0 ? 0 : round_to_whole(sum * inverse));
            }
    }
}

static void prepare(const RowJob *job) {
    size_t block = (size_t)job->layout->encoding.block;
    bool ranged = job->compute == LOWGEMM_COMPUTE_INT8_ROW && job->type != LOWGEMM_I8;
    float inverse = ranged ? measure_row(job) : 1, zero_point = ranged ? job->range->zero_point : 0;
    for (size_t span = 0; span < job->layout->spans; span++) {
        void *prepared = job->prepared + span * job->span_stride;
        float x[SPAN];
        read_input_span(job, span, x);
        switch (job->compute) {
        case LOWGEMM_COMPUTE_FP32: memcpy(prepared, x, sizeof x); break;
        case LOWGEMM_COMPUTE_LUT: build_tables(x, lut_block_of(job->layout), prepared); break;
        case LOWGEMM_COMPUTE_INT8_ROW:
            quantize_in_range(x, real_k_of_span(job->layout, span), inverse, zero_point, block,
                              prepared);
            break;
        default: quantize_blocks(x, block, terms_of(job->compute), prepared);
        }
    }
}

/* ---- Multiplying ---- */

/* One span of one column. */
typedef struct {
    const Layout *layout;
    const SpanShape *shape;
    Span span;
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

static void finish(const Epilogue *e) {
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

#define SCALAR_KERNEL(label, mode, function)                                                       \
    {                                                                                              \
        .name = label, .compute = mode, .tile_rows = 1, .tile_columns = STRIP,                     \
        .task_columns = STRIP, .run = function                                                     \
    }

static const Kernel UNFUSED[] = {SCALAR_KERNEL("int8", LOWGEMM_COMPUTE_INT8, int8_kernel),
                                 SCALAR_KERNEL("lut", LOWGEMM_COMPUTE_LUT, lut_kernel),
                                 SCALAR_KERNEL("fp32", LOWGEMM_COMPUTE_FP32, fp32_kernel),
                                 {0}};
static const Kernel FUSED[] = {SCALAR_KERNEL("int8", LOWGEMM_COMPUTE_INT8, fused_int8_kernel),
                               SCALAR_KERNEL("lut", LOWGEMM_COMPUTE_LUT, fused_lut_kernel),
                               SCALAR_KERNEL("fp32", LOWGEMM_COMPUTE_FP32, fused_fp32_kernel),
                               {0}};

const Kernels lowgemm_kernels_scalar = {
    false,  write_codes, prepare, finish, lowgemm_activate_unfused, &lowgemm_attention_unfused,
    UNFUSED};
const Kernels lowgemm_kernels_scalar_fused = {
    true, write_codes, prepare, finish, lowgemm_activate_fused, &lowgemm_attention_fused, FUSED};
