/* What the x86 tiers before VNNI share: pmaddwd, and splitting bytes for a multiply that would
 * otherwise saturate. */
#ifndef LOWGEMM_X86_WORDS_H
#define LOWGEMM_X86_WORDS_H

#include "kernels/loops/broadcast_quads.h"
#include "kernels/x86/common.h"

/* As signed words. On Zen 2, shifts would share their port with the stores. */
INLINE vint even_bytes(vint codes) {
#ifdef __SSSE3__
    return (vint)X86(maddubs_epi16)(X86(set1_epi16)(1), (Ints)codes);
#else
    return (vint)((vsigned_words)((vwords)codes << 8) >> 8);
#endif
}

/* WORDS: the even k, then the odd. NIBBLE_RUNS: x = low + 16 * high, both within [-8, 8]. */
INLINE Codes codes_of(Form form, int rows, const Int8Span *x, SplitRow *split) {
    if (activation_halves(form) == 1) return (Codes){x->codes, sizeof *x};
    ROLLED_FOR(int r = 0; r < rows; r++)
        UNROLLED(i, SPAN / (4 * LANES)) {
            const size_t k = (size_t)i * 4 * LANES;
            const vint codes = load_int(x[r].codes + k);
            int8_t(*halves)[SPAN] = split[r].halves;
            if (form == WORDS) {
                store_int(halves[0] + k, even_bytes(codes));
                store_int(halves[1] + k, (vint)((vsigned_words)codes >> 8));
            } else {
                /* pavgb gives (x + 128 + 8) / 2, where an addition of bytes would overflow. */
                const vint half =
                    (vint)X86(avg_epu8)((Ints)(codes ^ 0x80808080), X86(set1_epi8)(7));
                store_int(halves[0] + k, (vint)((((vbytes)codes & 15) ^ 8) - 8));
                store_int(halves[1] + k, (vint)((vbytes)(half >> 3 & field_mask(5)) - 8));
            }
        }
    return (Codes){(const int8_t *)split, sizeof *split};
}

INLINE vint arrange_values(Form form, vint values, int half) {
    if (form != WORDS) return values;
    return half ? (vint)((vwords)values >> 8) : values & 0x00ff00ff;
}

INLINE vint add_word_products(vint sums, vint a, vint b) {
    sums += dot_words(a, b);
    KEEP(sums);
    return sums;
}

INLINE vint add_pair_products(vint sums, vint pairs, const int16_t *x) {
    return add_word_products(sums, pairs, splat_int(load_raw(x, 0, 4)));
}

INLINE vint finish_slab_quads(Form form, vint *quads, int count) {
    (void)form, (void)quads, (void)count;
    return splat_int(0);
}

#endif
