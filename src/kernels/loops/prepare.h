/* Prepares one input row for any mode. kernels/activations.h describes the results. */
#ifndef LOWGEMM_PREPARE_H
#define LOWGEMM_PREPARE_H

#include "kernels/loops/packed.h"

/* Maxima and sums are first taken over groups of 16 k, the smallest block. */
enum { SPAN_VECTORS = SPAN / LANES, GROUPS = SPAN / 16, VECTORS_PER_GROUP = 16 / LANES };

/* A span of the row as SPAN floats, padded with zeros: in place if it can be, else in `buffer`. */
static const float *input_span(const RowJob *job, size_t span, float buffer[SPAN]) {
    const lowgemm_type type = job->type;
    size_t size = size_of_type(type), first = span * job->layout->full.k;
    size_t count = real_k_of_span(job->layout, span);
    const void *elements = (const uint8_t *)job->x + first * size;
    _Alignas(LINE) uint8_t narrow[2 * SPAN];
    bool in_place = !job->order && count == SPAN;
    if (in_place && type == LOWGEMM_F32) return elements;
    if (!in_place) {
        uint8_t *copy = type == LOWGEMM_F32 ? (uint8_t *)buffer : narrow;
        if (job->order)
            for (size_t i = 0; i < count; i++)
                store_raw(copy, i, size, load_raw(job->x, job->order[first + i], size));
        else
            memcpy(copy, elements, count * size);
        memset(copy + count * size, 0, (SPAN - count) * size);
        elements = copy;
    }
    if (type == LOWGEMM_F32) return buffer;
    for (size_t k = 0; k < SPAN; k += LANES)
        store_float(buffer + k, type == LOWGEMM_I8
                                    ? to_float(load_i8((const uint8_t *)elements + k))
                                    : load_numbers(elements, k, type));
    return buffer;
}

INLINE vint combine(bool maximum, vint a, vint b) {
    return maximum ? larger_int(a, b) : a + b;
}

/* The sum, or the largest magnitude's bits, of each group of a span of ints or floats. */
INLINE void reduce_groups(bool maximum, const void *span, int32_t results[GROUPS]) {
    vint partial[GROUPS];
    UNROLLED(g, GROUPS)
        UNROLLED(i, VECTORS_PER_GROUP) {
            vint v =
                load_int((const uint8_t *)span + (size_t)(g * VECTORS_PER_GROUP + i) * sizeof v);
            if (maximum) v &= MAGNITUDE_BITS;
            partial[g] = i ? combine(maximum, partial[g], v) : v;
        }
    /* Each round halves the lanes that a group occupies. */
    UNROLLED(round, __builtin_ctz(LANES))
        UNROLLED(i, GROUPS >> (round + 1)) {
            vint a = partial[2 * i], b = partial[2 * i + 1];
            partial[i] = combine(maximum, alternate_lanes(a, b, 0), alternate_lanes(a, b, 1));
        }
    UNROLLED(i, GROUPS / LANES) store_int(results + (size_t)i * LANES, partial[i]);
}

INLINE void store_bytes(int8_t *bytes, const vint *values, int count) {
    for (int i = 0; i < count; i += 4)
        store_int(bytes + (size_t)i * LANES,
                  narrow_to_bytes(values[i], values[i + 1], values[i + 2], values[i + 3]));
}

/* Stores a span's codes with their sums. Those of a NaN block are arbitrary; its scale hides them.
 */
INLINE void store_codes(const vint *codes, size_t block, Int8Span *span) {
    int32_t sums[GROUPS];
    store_bytes(span->codes, codes, SPAN_VECTORS);
    reduce_groups(false, codes, sums);
    for (size_t b = 0, g = 0; (b + 1) * block <= SPAN; b++) {
        int64_t sum = 0;
        for (size_t i = 0; i < block / 16; i++) sum += sums[g++];
        span->blocks[b].sum = (float)sum;
    }
    if (block < SPAN) return;
    for (size_t g = 0; g < GROUPS; g++) span->sums_of_16[g] = (float)sums[g];
    for (size_t g = 0; g < GROUPS; g += 2)
        span->sums_of_32[g / 2] = span->sums_of_16[g] + span->sums_of_16[g + 1];
}

INLINE void quantize_blocks(const float *x, size_t block, bool two_terms, Int8Span *spans) {
    int32_t largest[GROUPS];
    float inverses[GROUPS] = {0};
    reduce_groups(true, x, largest);
    for (size_t b = 0, g = 0; (b + 1) * block <= SPAN; b++, g += block / 16) {
        int32_t bits = 0;
        for (size_t i = 0; i < block / 16; i++)
            bits = largest[g + i] > bits ? largest[g + i] : bits;
        Quantizer quantizer = symmetric_quantizer((uint32_t)bits);
        for (size_t i = 0; i < block / 16; i++) inverses[g + i] = quantizer.inverse;
        spans[0].blocks[b].scale = quantizer.scale;
        if (two_terms) spans[1].blocks[b].scale = quantizer.scale / REMAINDER_GAIN;
    }
    vint codes[SPAN_VECTORS];
    UNROLLED(i, SPAN_VECTORS)
        codes[i] =
            round_to_int(load_float(x + (size_t)i * LANES) * inverses[i / VECTORS_PER_GROUP]);
    store_codes(codes, block, &spans[0]);
    if (!two_terms) return;
    for (size_t i = 0; i < SPAN_VECTORS; i++) {
        vfloat scaled = load_float(x + i * LANES) * inverses[i / VECTORS_PER_GROUP];
        codes[i] = round_to_int((scaled - to_float(codes[i])) * REMAINDER_GAIN);
    }
    store_codes(codes, block, &spans[1]);
}

/* The most common blocks get their loops over groups unrolled. */
static void quantize_span(const float *x, size_t block, bool two_terms, Int8Span *spans) {
    if (block == 32)
        quantize_blocks(x, 32, two_terms, spans);
    else if (block == SPAN)
        quantize_blocks(x, SPAN, two_terms, spans);
    else
        quantize_blocks(x, block, two_terms, spans);
}

/* Returns the row's inverse scale. As integers, floats of one sign keep their magnitudes' order. */
static float measure_row(const RowJob *job) {
    vint above = splat_int(0), below = splat_int(0);
    for (size_t span = 0; span < job->layout->spans; span++) {
        _Alignas(LINE) float buffer[SPAN];
        const float *x = input_span(job, span, buffer);
        for (size_t k = 0; k < SPAN; k += LANES) {
            above = larger_int(above, load_int(x + k));
            below = larger_int(below, load_int(x + k) ^ ~(uint32_t)MAGNITUDE_BITS);
        }
    }
    uint32_t high = 0, low = 0;
    for (int lane = 0; lane < LANES; lane++) {
        high = above[lane] > high ? above[lane] : high;
        low = below[lane] > low ? below[lane] : low;
    }
    return fit_row_range(-float_from_bits(low), float_from_bits(high), high > low ? high : low,
                         job->range);
}

static void quantize_in_range(const float *x, size_t count, float inverse, float zero_point,
                              size_t block, Int8Span *span) {
    vint codes[SPAN_VECTORS], zero = round_to_int(splat(zero_point));
    for (size_t i = 0; i < SPAN_VECTORS; i++) {
        vint code =
            larger_int(round_to_int(load_float(x + i * LANES) * inverse) + zero, splat_int(-128U));
        codes[i] = choose((vsigned)code > 127, splat_int(127), code);
    }
    memset((uint32_t *)codes + count, 0, (SPAN - count) * sizeof(uint32_t));
    for (size_t b = 0; (b + 1) * block <= SPAN; b++) span->blocks[b].scale = 1;
    store_codes(codes, block, span);
}

static void build_tables(const float *x, size_t block, LutSpan *span) {
    static const uint32_t ENTRIES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    float inverse = 0;
    for (size_t k = 0; k < SPAN; k += 16) {
        if ((k & (block - 1)) == 0) inverse = fit_lut_block(x + k, block, &span->blocks[k / block]);
        vint entries[4 * VECTORS_PER_GROUP];
        UNROLLED(table, 4)
            UNROLLED(part, VECTORS_PER_GROUP) {
                vsigned entry = (vsigned)load_int(ENTRIES + (size_t)part * LANES);
                vfloat sum = splat(0);
                UNROLLED(i, 4) {
                    vfloat sign = choose_float((entry & 1 << i) != 0, splat(1), splat(-1));
                    sum = multiply_add(sign, splat(x[k + (size_t)(table + LUT_ORDER[i])]), sum);
                }
                entries[table * VECTORS_PER_GROUP + part] = round_to_int(sum * inverse);
            }
        store_bytes((int8_t *)span->tables + 4 * k, entries, 4 * VECTORS_PER_GROUP);
    }
}

static void prepare(const RowJob *job) {
    size_t block = (size_t)job->layout->encoding.block;
    bool ranged = job->compute == LOWGEMM_COMPUTE_INT8_ROW && job->type != LOWGEMM_I8;
    float inverse = ranged ? measure_row(job) : 1, zero_point = ranged ? job->range->zero_point : 0;
    for (size_t span = 0; span < job->layout->spans; span++) {
        void *prepared = job->prepared + span * job->span_stride;
        _Alignas(LINE) float buffer[SPAN];
        const float *x = input_span(job, span, buffer);
        switch (job->compute) {
        case LOWGEMM_COMPUTE_FP32:
            for (size_t k = 0; k < SPAN; k += LANES)
                store_int((float *)prepared + k, load_int(x + k));
            break;
        case LOWGEMM_COMPUTE_LUT: build_tables(x, lut_block_of(job->layout), prepared); break;
        case LOWGEMM_COMPUTE_INT8_ROW:
            quantize_in_range(x, real_k_of_span(job->layout, span), inverse, zero_point, block,
                              prepared);
            break;
        default: quantize_span(x, block, job->compute == LOWGEMM_COMPUTE_INT16, prepared);
        }
    }
}

#endif
