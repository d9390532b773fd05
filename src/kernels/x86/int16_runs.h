/* The arithmetic of sse41, avx2 and avx512. pmaddubsw cannot saturate on values of up to 7 bits, so
 * those are summed in int16 runs: two instructions a quad. The pmaddwd that widens a run applies a
 * sub-scale for free. Values of 8 bits are split and take four. */
#ifndef LOWGEMM_X86_INT16_RUNS_H
#define LOWGEMM_X86_INT16_RUNS_H

#include "kernels/loops/groups.h"
#include "kernels/x86/shuffles.h"
#include "kernels/x86/words.h"

/* Values of 5 and 6 bits fit runs of only half a block or sub-block. Where the zero point is a
 * constant, a run starts from its share instead, may wrap on the way, and so covers twice as much.
 * It counts down, since 2^(bits - 1) * 128 * (1024 >> bits) / 2 fits only negated. */
_Static_assert(-32 * 128 * 16 / 2 >= INT16_MIN && -16 * 128 * 32 / 2 >= INT16_MIN,
               "a centred run must not overflow");

INLINE Kind run_kind(const Class *c) {
    if (c->value_bits == 6 && c->scaling == SUB_ZERO_POINT && c->sub_block == 16)
        return (Kind){RUNS, SPAN, 16, 16, CENTRED, false};
    if (c->value_bits == 5 && c->scaling == ZERO_POINT && c->block == 32)
        return (Kind){RUNS, 32, 0, 32, CENTRED, false};
    return stored_kind(c, RUNS);
}

/* From the words of each quad of a span to those of each run. */
INLINE PerGroup sum_runs(int run, vint *sums) {
    return fold_lanes(WORD_SUM, sums, SPAN / (4 * LANES), __builtin_ctz((unsigned)run / 4));
}

/* Each int16 of a run's start is the zero point times the activations that it will sum. */
INLINE void start_runs_of(int run, uint32_t zero_point, Int8Span *span) {
    vint sums[SPAN / (4 * LANES)];
    UNROLLED(i, SPAN / (4 * LANES))
        sums[i] = (vint)multiply_bytes(splat_int(0x01010101 * zero_point),
                                       load_int(span->codes + (size_t)i * sizeof(vint)));
    const PerGroup runs = sum_runs(run, sums);
    UNROLLED(i, vectors_for(run)) store_int(span->run_starts + i * LANES, runs.vectors[i]);
}

APART void start_centred_runs(void *prepared, size_t block) {
    Int8Span *span = prepared;
    if (block == SPAN) start_runs_of(16, 32, span);
    if (block == 32) start_runs_of(32, 16, span);
}

INLINE uint32_t reach_of_words(const Int8Span *span) {
    vint sums[SPAN / (4 * LANES)];
    UNROLLED(i, SPAN / (4 * LANES)) {
        const Ints codes = (Ints)load_int(span->codes + (size_t)i * sizeof(vint));
        sums[i] = (vint)multiply_bytes((vint)X86(abs_epi8)(codes), splat_int(0x01010101));
    }
    const PerGroup runs = sum_runs(16, sums);
    vint largest = runs.vectors[0];
    UNROLLED(i, vectors_for(16)) largest = larger_words(largest, runs.vectors[i]);
    const uint32_t words = fold_all(WORD_MAXIMUM, largest)[0];
    return (uint32_t)larger(words >> 16, words & 0xffff);
}

/* Over slabs, centred runs of 16 have a zero point of 64, so that codebooks can use them. */
APART void start_slab_runs(void *prepared, size_t block) {
    Int8Span *span = prepared;
    if (block == 32) start_runs_of(32, 16, span);
    if (block != SPAN) return;
    start_runs_of(16, 64, span);
    span->reach_of_words = reach_of_words(span);
}

#define FOR_EACH_KIND(X) WORD_KINDS(X) RUN_KINDS(X)

INLINE Kind slab_kind(const Class *c, Storage offsets) {
    return c->value_bits == 8 ? folded_kind(c, WORDS, offsets) : run_kind(c);
}

/* A few rows are cheaper to split than the weights, given registers for two tiles of sums. */
_Static_assert(255 * 8 * 32 / 2 <= INT16_MAX, "a run of nibbles must not overflow");

INLINE Kind gemv_kind(const Class *c, Shape shape) {
    if (c->value_bits < 8) return run_kind(c);
    return stored_kind(c, 4 * shape.rows * shape.vectors <= REGISTERS ? NIBBLE_RUNS : WORDS);
}

INLINE vint add_products(Kind kind, vint sums, vint values, vint x) {
    if (kind.form == WORDS) return add_word_products(sums, values, x);
    if (kind.correction != CENTRED) return add_byte_products(sums, values, x);
    vwords words = (vwords)sums - multiply_bytes(values, x);
    KEEP(words);
    return (vint)words;
}

INLINE vint multiplier_of(Kind kind, vint sub_scale) {
    if (kind.form == WORDS) return sub_scale;
    if (kind.correction == CENTRED) sub_scale = -sub_scale;
    /* Without sub-blocks it is a constant, which a shuffle would hide from the compiler. */
    return kind.sub_block ? twice_in_lane(sub_scale) : (sub_scale & 0xffff) | sub_scale << 16;
}

INLINE vint add_run(Kind kind, vint dots, vint sums, vint multiplier) {
    return dots + (kind.form == WORDS ? sums * multiplier : dot_words(sums, multiplier));
}

#endif
