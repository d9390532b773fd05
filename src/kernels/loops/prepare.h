/* Prepares one input row for any mode. kernels/activations.h describes the results. */
#ifndef LOWGEMM_PREPARE_H
#define LOWGEMM_PREPARE_H

#include "kernels/loops/groups.h"
#include "kernels/loops/packed.h"

enum { SPAN_VECTORS = SPAN / LANES, VECTORS_PER_TABLE = 16 / LANES };

/* Each step of rounding a span waits for the one before. So a few spans take it together, and the
 * CPU overlaps them. */
enum { BATCH = 4 };
typedef struct {
    size_t count;
    const float *x[BATCH];
    void *to[BATCH];
} Batch;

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

/* The bits of each lane's largest magnitude. */
INLINE vint largest_in_lanes(const float *x, int count) {
    vint chains[2];
    UNROLLED(i, count / LANES) {
        const vint bits = load_int(x + (size_t)i * LANES) & MAGNITUDE_BITS;
        chains[i % 2] = i < 2 ? bits : larger_int(chains[i % 2], bits);
    }
    return count > LANES ? larger_int(chains[0], chains[1]) : chains[0];
}

INLINE PerGroup largest_of_groups(const float *x, int group) {
    vint partial[MAX_BLOCKS];
    if (LANES == 4) /* unrolled, it would only be long */
        ROLLED_FOR(int g = 0; g < SPAN / group; g++, x += group)
            partial[g] = largest_in_lanes(x, group);
    else
        UNROLLED(g, SPAN / group) partial[g] = largest_in_lanes(x + (size_t)(g * group), group);
    return fold_lanes(INT_MAXIMUM, partial, SPAN / group, __builtin_ctz(LANES));
}

/* A lane for each of the batch's spans. */
INLINE PerGroup largest_of_spans(const Batch *batch) {
    vint partial[BATCH] = {0};
    ROLLED_FOR(size_t i = 0; i < batch->count; i++)
        partial[i] = largest_in_lanes(batch->x[i], SPAN);
    return fold_lanes(INT_MAXIMUM, partial, BATCH, __builtin_ctz(LANES));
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

/* It writes whole vectors, so with 16 lanes the sums of 32 must come before those of 16. */
INLINE void store_word_sums(PerGroup sums, int group, Int8Span *span) {
    uint8_t *to = (uint8_t *)span +
                  (group == 16 ? offsetof(Int8Span, sums_of_16) : offsetof(Int8Span, sums_of_32));
    UNROLLED(i, vectors_for(group))
        store_u16(to + (size_t)i * LANES * sizeof(int16_t), sums.vectors[i] & 0xffff);
}

INLINE void sum_codes(size_t block, Int8Span *span) {
    vint quads[SPAN_VECTORS / 4];
    UNROLLED(i, SPAN_VECTORS / 4)
        quads[i] = sum_bytes(load_int(span->codes + (size_t)i * 4 * LANES));
    const PerGroup of_16 = fold_lanes(INT_SUM, quads, SPAN_VECTORS / 4, 2);
    if (block == 16) {
        store_float_sums(of_16, 16, span);
        return;
    }
    PerGroup sums = fold_lanes(INT_SUM, quads, vectors_for(16), 1);
    if (block == 32) {
        store_float_sums(sums, 32, span);
    } else if (block == SPAN) {
        store_word_sums(sums, 32, span);
        store_word_sums(of_16, 16, span);
        vint total = splat_int(0);
        UNROLLED(i, vectors_for(16)) total += of_16.vectors[i];
        span->numbers[sum_at(SPAN, 0)] = to_float(fold_all(INT_SUM, total))[0];
    } else {
        for (size_t b = 0, g = 0; (b + 1) * block <= SPAN; b++) {
            uint32_t sum = 0;
            for (size_t i = 0; i < block / 32; i++) sum += sums.ints[g++];
            span->numbers[sum_at(LONG_BLOCK, b)] = (float)(int32_t)sum;
        }
    }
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

/* Turns the largest magnitudes in `numbers` into inverses, and stores the scales. */
INLINE void fit_blocks(PerGroup *numbers, size_t block, int group, Int8Span *span) {
    const PerGroup largest = *numbers;
    PerGroup scales;
    if (block != (size_t)group) {
        fit_long_blocks(&largest, block, span, numbers);
        return;
    }
    fit_short_blocks(&largest, group, &scales, numbers);
    store_groups(span->numbers, &scales, group);
}

INLINE void fit_spans(const Batch *batch, PerGroup inverses[BATCH]) {
    const PerGroup largest = largest_of_spans(batch);
    PerGroup scales, found;
    fit_short_blocks(&largest, SPAN / BATCH, &scales, &found);
    for (size_t i = 0; i < batch->count; i++) {
        ((Int8Span *)batch->to[i])->numbers[scale_at(SPAN, 0)] = scales.floats[i];
        inverses[i].floats[0] = found.floats[i];
    }
}

typedef enum { FIRST_TERM, REMAINDER, IN_RANGE } Term;

/* Saturates. A NaN block's scale hides its codes. `inverses` has one for each `group` k. */
INLINE void round_span(Term term, const float *x, const float *inverses, int group, vint zero,
                       int8_t *codes) {
    enum { STEP = LANES == 4 ? 32 : 64, VECTORS = STEP / LANES, PER_LINE = LINE / sizeof(float) };
    ROLLED_FOR(const float *end = x + SPAN; x < end; x += STEP, codes += STEP) {
        if (term != REMAINDER)
            UNROLLED(line, STEP / PER_LINE) __builtin_prefetch(x + BATCH * SPAN + line * PER_LINE);
        vint rounded[VECTORS];
        UNROLLED(i, VECTORS) {
            const vfloat scaled = load_float(x + i * LANES) * inverses[i * LANES / group];
            rounded[i] = round_to_int(scaled);
            if (term == IN_RANGE) rounded[i] += zero;
            if (term == REMAINDER)
                rounded[i] = round_to_int((scaled - to_float(rounded[i])) * REMAINDER_GAIN);
        }
        store_bytes(codes, rounded, VECTORS);
        inverses += STEP / group;
    }
}

INLINE void quantize_blocks(const Batch *batch, size_t block, int group, bool two_terms) {
    PerGroup numbers[BATCH];
    const size_t count = batch->count;
    if (group == SPAN) {
        fit_spans(batch, numbers);
    } else {
        ROLLED_FOR(size_t i = 0; i < count; i++) numbers[i] = largest_of_groups(batch->x[i], group);
        ROLLED_FOR(size_t i = 0; i < count; i++)
            fit_blocks(&numbers[i], block, group, batch->to[i]);
    }
    ROLLED_FOR(size_t i = 0; i < count; i++)
        round_span(FIRST_TERM, batch->x[i], numbers[i].floats, group, splat_int(0),
                   ((Int8Span *)batch->to[i])->codes);
    ROLLED_FOR(size_t i = 0; i < count && two_terms; i++) {
        Int8Span *terms = batch->to[i];
        round_span(REMAINDER, batch->x[i], numbers[i].floats, group, splat_int(0), terms[1].codes);
        for (size_t b = 0; (b + 1) * block <= SPAN; b++)
            terms[1].numbers[scale_at(block, b)] =
                terms[0].numbers[scale_at(block, b)] / REMAINDER_GAIN;
    }
}

static void quantize_batch(const Batch *batch, size_t block, bool two_terms) {
    if (block == 16)
        quantize_blocks(batch, 16, 16, two_terms);
    else if (block == 32)
        quantize_blocks(batch, 32, 32, two_terms);
    else if (block == SPAN)
        quantize_blocks(batch, SPAN, SPAN, two_terms);
    else
        quantize_blocks(batch, block, 32, two_terms);
}

static void sum_batch(const Batch *batch, size_t block, size_t terms) {
    for (size_t term = 0; term < terms; term++)
        ROLLED_FOR(size_t i = 0; i < batch->count; i++) {
            Int8Span *span = (Int8Span *)batch->to[i] + term;
            sum_codes(block, span);
        }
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
    const uint32_t high = fold_all(INT_MAXIMUM, above)[0], low = fold_all(INT_MAXIMUM, below)[0];
    return fit_row_range(-float_from_bits(low), float_from_bits(high), high > low ? high : low,
                         job->range);
}

static void quantize_in_range(const float *x, size_t count, float inverse, float zero_point,
                              Int8Span *span) {
    round_span(IN_RANGE, x, &inverse, SPAN, round_to_int(splat(zero_point)), span->codes);
    if (count < SPAN) memset(span->codes + count, 0, SPAN - count);
    UNROLLED(i, MAX_BLOCKS / LANES) store_float(span->numbers + (size_t)i * LANES, splat(1));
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
    const lowgemm_compute compute = job->compute;
    const size_t block = (size_t)job->layout->encoding.block, terms = terms_of(compute);
    const bool ranged = compute == LOWGEMM_COMPUTE_INT8_ROW && job->type != LOWGEMM_I8;
    const float inverse = ranged ? measure_row(job) : 1;
    const float zero_point = ranged ? job->range->zero_point : 0;
    for (size_t first = 0; first < job->layout->spans; first += BATCH) {
        _Alignas(LINE) float buffers[BATCH][SPAN];
        Batch batch;
        batch.count = smaller(BATCH, job->layout->spans - first);
        for (size_t i = 0, span = first; i < batch.count; i++, span++) {
            const float *x = batch.x[i] = span_as_floats(job, span, buffers[i]);
            void *to = batch.to[i] = job->prepared + span * job->span_stride;
            if (compute == LOWGEMM_COMPUTE_FP32)
                for (size_t k = 0; k < SPAN; k += LANES)
                    store_int((float *)to + k, load_int(x + k));
            if (compute == LOWGEMM_COMPUTE_LUT) build_tables(x, lut_block_of(job->layout), to);
            if (compute == LOWGEMM_COMPUTE_INT8_ROW)
                quantize_in_range(x, real_k_of_span(job->layout, span), inverse, zero_point, to);
        }
        if (compute == LOWGEMM_COMPUTE_INT8 || compute == LOWGEMM_COMPUTE_INT16)
            quantize_batch(&batch, block, terms == 2);
        if (compute != LOWGEMM_COMPUTE_FP32 && compute != LOWGEMM_COMPUTE_LUT)
            sum_batch(&batch, block, terms);
        for (size_t term = 0; job->arrange && term < terms; term++)
            for (size_t i = 0; i < batch.count; i++)
                job->arrange((Int8Span *)batch.to[i] + term, block);
    }
}

#endif
