/* The reference for preparing a row of activations, in every mode. */
#include "kernels/scalar/scalar.h"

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

void lowgemm_scalar_prepare(const RowJob *job) {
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
