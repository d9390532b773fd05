/* The arithmetic of sse41, avx2 and avx512. pmaddubsw cannot saturate on values of up to 6 bits, so
 * those are summed in int16 runs: two instructions a quad. The pmaddwd that widens a run applies a
 * sub-scale for free. Values of 8 bits are split and take four. */
#ifndef LOWGEMM_X86_INT16_RUNS_H
#define LOWGEMM_X86_INT16_RUNS_H

#include "kernels/x86/shuffles.h"
#include "kernels/x86/words.h"

/* Values of 6 bits fit runs of only half a sub-block, so theirs start from the zero point's share
 * and may wrap on the way. They count down, since eight times -32 * -128 fits only negated. */
_Static_assert(-32 * 128 * 16 / 2 >= INT16_MIN && 32 * 127 * 16 / 2 <= INT16_MAX,
               "a centred run must not overflow");

INLINE Kind run_kind(const Class *c) {
    if (c->value_bits == 6 && c->scaling == SUB_ZERO_POINT && c->sub_block == 16)
        return (Kind){RUNS, SPAN, 16, 16, CENTRED};
    return stored_kind(c, RUNS);
}

INLINE vint add_neighbouring_lanes(vint a, vint b) {
    return (vint)((vwords)alternate_lanes(a, b, 0) + (vwords)alternate_lanes(a, b, 1));
}

/* Each int16 of a run's start is 32 times the activations that it will sum. */
static void start_centred_runs(Int8Span *span, size_t block) {
    for (size_t k = 0; block == SPAN && k < SPAN; k += (size_t)16 * LANES) {
        vint quads[4];
        UNROLLED(i, 4)
            quads[i] = (vint)multiply_bytes(splat_int(0x20202020),
                                            load_int(span->codes + k + (size_t)i * sizeof(vint)));
        store_int(span->run_starts + k / 16,
                  add_neighbouring_lanes(add_neighbouring_lanes(quads[0], quads[1]),
                                         add_neighbouring_lanes(quads[2], quads[3])));
    }
}

INLINE Kind slab_kind(const Class *c, Storage offsets) {
    return c->value_bits == 8 ? folded_kind(c, WORDS, offsets) : run_kind(c);
}

/* A few rows are cheaper to split than the weights, if there are registers for two tiles of sums.
 */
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
    return twice_in_lane(kind.correction == CENTRED ? -sub_scale : sub_scale);
}

INLINE vint add_run(Kind kind, vint dots, vint sums, vint multiplier) {
    return dots + (kind.form == WORDS ? sums * multiplier : dot_words(sums, multiplier));
}

#endif
