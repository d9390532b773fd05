/* Prepares one input row for any mode. kernels/activations.h describes the results. */
#ifndef LOWGEMM_PREPARE_H
#define LOWGEMM_PREPARE_H

#include "kernels/loops/groups.h"
#include "kernels/loops/packed.h"

enum { SPAN_VECTORS = SPAN / LANES, VECTORS_PER_TABLE = 16 / LANES };

static void copy_span(const RowJob *job, size_t span, float buffer[SPAN]) {
    const lowgemm_type type = job->type;
    size_t size = size_of_type(type), first = span * job->layout->full.k;
    size_t count = real_k_of_span(job->layout, span);
    const void *elements = (const uint8_t *)job->x + first * size;
    _Alignas(LINE) uint8_t narrow[2 * SPAN];
    if (job->order || count < SPAN) {
        uint8_t *copy = type == LOWGEMM_F32 ? (uint8_t *)buffer : narrow;
        if (job->order)
            for (size_t i = 0; i < count; i++)
                store_raw(copy, i, size, load_raw(job->x, job->order[first + i], size));
        else
            memcpy(copy, elements, count * size);
        memset(copy + count * size, 0, (SPAN - count) * size);
        elements = copy;
    }
    if (type == LOWGEMM_I8)
        for (size_t k = 0; k < SPAN; k += LANES)
            store_float(buffer + k, to_float(load_i8((const uint8_t *)elements + k)));
    else if (type == LOWGEMM_F16)
        for (size_t k = 0; k < SPAN; k += LANES)
            store_float(buffer + k, load_numbers(elements, k, LOWGEMM_F16));
    else if (type == LOWGEMM_BF16)
        for (size_t k = 0; k < SPAN; k += LANES)
            store_float(buffer + k, load_numbers(elements, k, LOWGEMM_BF16));
}

/* A span of the row as SPAN floats, padded with zeros: in place if it can be, else in `buffer`. */
INLINE const float *span_as_floats(const RowJob *job, size_t span, float buffer[SPAN]) {
    if (job->type == LOWGEMM_F32 && !job->order && real_k_of_span(job->layout, span) == SPAN)
        return (const float *)job->x + span * SPAN;
    copy_span(job, span, buffer);
    return buffer;
}

/* The bits of each group's largest magnitude. */
INLINE PerGroup largest_of_groups(const float *x, int group) {
    vint partial[MAX_BLOCKS];
    UNROLLED(g, SPAN / group)
        UNROLLED(i, group / LANES) {
            vint bits = load_int(x + (size_t)(g * group + i * LANES)) & MAGNITUDE_BITS;
            partial[g] = i ? larger_int(partial[g], bits) : bits;
        }
    return fold_lanes(true, partial, SPAN / group, __builtin_ctz(LANES));
}

INLINE void store_groups(float *to, const PerGroup *from, int group) {
    memcpy(to, from, (size_t)(SPAN / group) * sizeof *to);
}

INLINE void store_bytes(int8_t *bytes, const vint *values, int count) {
    UNROLLED(i, count / 4) {
        const vint *four = values + (size_t)i * 4;
        store_int(bytes + (size_t)i * 4 * LANES,
                  narrow_to_bytes(four[0], four[1], four[2], four[3]));
    }
}

INLINE void store_float_sums(PerGroup sums, int group, Int8Span *span) {
    UNROLLED(i, vectors_for(group)) sums.vectors[i] = (vint)to_float(sums.vectors[i]);
    store_groups(span->numbers + sum_at((size_t)group, 0), &sums, group);
}

INLINE void store_word_sums(PerGroup sums, int group, int16_t *to) {
    int16_t words[MAX_BLOCKS];
    UNROLLED(i, vectors_for(group)) store_u16(words + i * LANES, sums.vectors[i] & 0xffff);
    memcpy(to, words, (size_t)(SPAN / group) * sizeof *to);
}

/* Saturates and stores a span's codes, with their sums. A NaN block's scale hides its codes. */
INLINE void narrow_and_sum(const vint *codes, size_t block, Int8Span *span) {
    vint quads[SPAN_VECTORS / 4];
    store_bytes(span->codes, codes, SPAN_VECTORS);
    UNROLLED(i, SPAN_VECTORS / 4)
        quads[i] = sum_bytes(load_int(span->codes + (size_t)i * 4 * LANES));
    PerGroup sums = fold_lanes(false, quads, SPAN_VECTORS / 4, 2);
    if (block == 16) {
        store_float_sums(sums, 16, span);
        return;
    }
    if (block == SPAN) store_word_sums(sums, 16, span->sums_of_16);
    sums = fold_lanes(false, sums.vectors, vectors_for(16), 1);
    if (block == 32) store_float_sums(sums, 32, span);
    if (block == SPAN) store_word_sums(sums, 32, span->sums_of_32);
    for (size_t b = 0, g = 0; block > 32 && (b + 1) * block <= SPAN; b++) {
        uint32_t sum = 0;
        for (size_t i = 0; i < block / 32; i++) sum += sums.ints[g++];
        span->numbers[sum_at(LONG_BLOCK, b)] = (float)(int32_t)sum;
    }
}

APART void narrow_and_sum_apart(const vint *codes, size_t block, Int8Span *span) {
    narrow_and_sum(codes, block, span);
}

/* Where a span does not fit in registers, inlining saves nothing. */
INLINE void store_codes(const vint *codes, size_t block, Int8Span *span) {
    if (SPAN_VECTORS > 2 * REGISTERS)
        narrow_and_sum_apart(codes, block, span);
    else
        narrow_and_sum(codes, block, span);
}

/* symmetric_quantizer() for every group at once, where each group is a block. */
INLINE void fit_short_blocks(const PerGroup *largest, int group, PerGroup *scales,
                             PerGroup *inverses) {
    UNROLLED(i, vectors_for(group)) {
        vint bits = largest->vectors[i];
        vsigned finite = (vsigned)bits < INFINITY_BITS,
                usable = finite & ((vfloat)bits >= SMALLEST_BLOCK);
        scales->vectors[i] =
            ((vint)usable & (vint)((vfloat)bits / 127)) | (~(vint)finite & bits_of_float(NAN));
        inverses->vectors[i] = (vint)usable & (vint)(127 / (vfloat)bits);
    }
}

/* Gives a scale for each block, and an inverse for each group of 32. */
INLINE void fit_long_blocks(const PerGroup *largest, size_t block, Int8Span *span,
                            PerGroup *inverses) {
    *inverses = (PerGroup){0};
    for (size_t b = 0, g = 0; (b + 1) * block <= SPAN; b++, g += block / 32) {
        size_t bits = 0;
        for (size_t i = 0; i < block / 32; i++) bits = larger(bits, largest->ints[g + i]);
        Quantizer quantizer = symmetric_quantizer((uint32_t)bits);
        span->numbers[scale_at(LONG_BLOCK, b)] = quantizer.scale;
        for (size_t i = 0; i < block / 32; i++) inverses->floats[g + i] = quantizer.inverse;
    }
}

/* int16's second term: what rounding to the first left. */
APART void quantize_remainders(const float *x, size_t block, size_t group, const float *inverses,
                               Int8Span *spans) {
    vint codes[SPAN_VECTORS];
    UNROLLED(i, SPAN_VECTORS) {
        const size_t k = (size_t)i * LANES;
        const vfloat scaled = load_float(x + k) * inverses[group == 16 ? k / 16 : k / 32];
        codes[i] = round_to_int((scaled - to_float(round_to_int(scaled))) * REMAINDER_GAIN);
    }
    for (size_t b = 0; (b + 1) * block <= SPAN; b++)
        spans[1].numbers[scale_at(block, b)] =
            spans[0].numbers[scale_at(block, b)] / REMAINDER_GAIN;
    store_codes(codes, block, &spans[1]);
}

INLINE void quantize_blocks(const float *x, size_t block, int group, bool two_terms,
                            Int8Span *spans) {
    PerGroup largest = largest_of_groups(x, group), scales, inverses;
    if (block == (size_t)group) {
        fit_short_blocks(&largest, group, &scales, &inverses);
        store_groups(spans[0].numbers, &scales, group);
    } else {
        fit_long_blocks(&largest, block, &spans[0], &inverses);
    }
    /* Broadcasts from memory cost no shuffles. */
    const volatile float *inverse = inverses.floats;
    vint codes[SPAN_VECTORS];
    UNROLLED(i, SPAN_VECTORS)
        codes[i] = round_to_int(load_float(x + (size_t)i * LANES) * inverse[i * LANES / group]);
    store_codes(codes, block, &spans[0]);
    if (two_terms) quantize_remainders(x, block, (size_t)group, inverses.floats, spans);
}

static void quantize_span(const float *x, size_t block, bool two_terms, Int8Span *spans) {
    if (block == 16)
        quantize_blocks(x, 16, 16, two_terms, spans);
    else if (block == 32)
        quantize_blocks(x, 32, 32, two_terms, spans);
    else if (block == SPAN &&
             LANES > 4) /* narrow vectors make each copy long, and it saves little */
        quantize_blocks(x, SPAN, 32, two_terms, spans);
    else
        quantize_blocks(x, block, 32, two_terms, spans);
}

/* Returns the row's inverse scale. As integers, floats of one sign keep their magnitudes' order. */
static float measure_row(const RowJob *job) {
    vint above = splat_int(0), below = splat_int(0);
    for (size_t span = 0; span < job->layout->spans; span++) {
        _Alignas(LINE) float buffer[SPAN];
        const float *x = span_as_floats(job, span, buffer);
        UNROLLED(i, SPAN_VECTORS) {
            vint bits = load_int(x + (size_t)i * LANES);
            above = larger_int(above, bits);
            below = larger_int(below, bits ^ ~(uint32_t)MAGNITUDE_BITS);
        }
    }
    /* Lane 0 gets the largest of the first vector, and lane 1 that of the second. */
    PerGroup largest = fold_lanes(true, (vint[]){above, below}, 2, __builtin_ctz(LANES));
    uint32_t high = largest.ints[0], low = largest.ints[1];
    return fit_row_range(-float_from_bits(low), float_from_bits(high), high > low ? high : low,
                         job->range);
}

static void quantize_in_range(const float *x, size_t count, float inverse, float zero_point,
                              size_t block, Int8Span *span) {
    vint codes[SPAN_VECTORS], zero = round_to_int(splat(zero_point));
    UNROLLED(i, SPAN_VECTORS)
        codes[i] = round_to_int(load_float(x + (size_t)i * LANES) * inverse) + zero;
    if (count < SPAN) memset((uint32_t *)codes + count, 0, (SPAN - count) * sizeof(uint32_t));
    UNROLLED(i, MAX_BLOCKS / LANES) store_float(span->numbers + (size_t)i * LANES, splat(1));
    if (block == SPAN)
        store_codes(codes, SPAN, span);
    else
        store_codes(codes, block, span);
}

static void build_tables(const float *x, size_t block, LutSpan *span) {
    static const uint32_t ENTRIES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    float inverse = 0;
    for (size_t k = 0; k < SPAN; k += 16) {
        if ((k & (block - 1)) == 0) inverse = fit_lut_block(x + k, block, &span->blocks[k / block]);
        vint entries[4 * VECTORS_PER_TABLE];
        UNROLLED(table, 4)
            UNROLLED(part, VECTORS_PER_TABLE) {
                vsigned entry = (vsigned)load_int(ENTRIES + (size_t)part * LANES);
                vfloat sum = splat(0);
                UNROLLED(i, 4) {
                    vfloat sign = choose_float((entry & 1 << i) != 0, splat(1), splat(-1));
                    sum = multiply_add(sign, splat(x[k + (size_t)(table + LUT_ORDER[i])]), sum);
                }
                entries[table * VECTORS_PER_TABLE + part] = round_to_int(sum * inverse);
            }
        store_bytes((int8_t *)span->tables + 4 * k, entries, 4 * VECTORS_PER_TABLE);
    }
}

static void prepare(const RowJob *job) {
    size_t block = (size_t)job->layout->encoding.block;
    bool ranged = job->compute == LOWGEMM_COMPUTE_INT8_ROW && job->type != LOWGEMM_I8;
    float inverse = ranged ? measure_row(job) : 1, zero_point = ranged ? job->range->zero_point : 0;
    for (size_t span = 0; span < job->layout->spans; span++) {
        void *prepared = job->prepared + span * job->span_stride;
        _Alignas(LINE) float buffer[SPAN];
        const float *x = span_as_floats(job, span, buffer);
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
        for (size_t term = 0; job->arrange && term < terms_of(job->compute); term++)
            job->arrange((Int8Span *)prepared + term, block);
    }
}

#endif
