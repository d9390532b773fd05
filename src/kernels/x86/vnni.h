/* The arithmetic of avxvnni and avx512vnni. vpdpbusd sums a quad of unsigned times signed bytes in
 * int32, so one instruction serves every width.
 *
 * In gemv the values are the unsigned operand, as they are stored. Over slabs the operands swap:
 * values are signed, so that they can hold their zero point, and the activations are x + 128. Each
 * block's sum then starts from -128 times the sum of its values. */
#ifndef LOWGEMM_X86_VNNI_H
#define LOWGEMM_X86_VNNI_H

#include "kernels/loops/broadcast_quads.h"
#include "kernels/loops/groups.h"
#include "kernels/x86/shuffles.h"

/* vpdpbusd, in the tier's encoding. */
INLINE vint add_byte_dots(vint sums, vint unsigned_bytes, vint signed_bytes);

INLINE uint32_t largest_of(PerGroup numbers, int group) {
    return fold_lanes(INT_MAXIMUM, numbers.vectors, vectors_for(group),
                      __builtin_ctz(SPAN / (unsigned)group))
        .ints[0];
}

/* The codes of one sign sum to half of what the magnitudes and the signed sum do together. */
INLINE void measure_reach(Int8Span *span) {
    vint quads[SPAN / sizeof(vint)];
    UNROLLED(i, (int)(SPAN / sizeof(vint))) {
        const Ints codes = (Ints)load_int(span->codes + (size_t)i * sizeof(vint));
        quads[i] = add_byte_dots(splat_int(0), (vint)X86(abs_epi8)(codes), splat_int(0x01010101));
    }
    PerGroup sums = fold_lanes(INT_SUM, quads, SPAN / sizeof(vint), 2);
    span->reach_of_16 = largest_of(sums, 16);
    sums = fold_lanes(INT_SUM, sums.vectors, vectors_for(16), 1);
    const vsigned signed_sums = (vsigned)(load_u16(span->sums_of_32) << 16) >> 16;
    sums.vectors[0] += (vint)X86(abs_epi32)((Ints)signed_sums);
    span->reach_of_32 = largest_of(sums, 32) / 2;
}

static void make_unsigned(void *prepared, size_t block) {
    Int8Span *span = prepared;
    if (block == SPAN) measure_reach(span);
    for (size_t k = 0; k < SPAN; k += sizeof(vint))
        store_int(span->codes + k, load_int(span->codes + k) ^ 0x80808080);
}

/* In gemv, Q6_K's runs start from the share of its zero point, which then costs nothing. */
static void start_centred_runs(void *prepared, size_t block) {
    Int8Span *span = prepared;
    for (size_t sub = 0; block == SPAN && sub < SPAN / 16; sub += LANES)
        store_int(span->run_starts + sub,
                  dot_words(load_u16(span->sums_of_16 + sub), splat_int((uint16_t)-32)));
}

#define FOR_EACH_KIND(X) SIGNED_BYTE_KINDS(X)

INLINE Kind slab_kind(const Class *c, Storage offsets) {
    return folded_kind(c, SIGNED_BYTES, offsets);
}

INLINE Kind gemv_kind(const Class *c, Shape shape) {
    (void)shape;
    Kind kind = stored_kind(c, BYTES);
    if (c->value_bits == 6 && c->scaling == SUB_ZERO_POINT && c->sub_block == 16)
        kind.correction = CENTRED;
    return kind;
}

INLINE Codes codes_of(Form form, int rows, const Int8Span *x, SplitRow *split) {
    (void)form, (void)rows, (void)split;
    return (Codes){x->codes, sizeof *x};
}

INLINE vint arrange_values(Form form, vint values, int half) {
    (void)form, (void)half;
    return values;
}

INLINE vint add_products(Kind kind, vint sums, vint values, vint x) {
    return kind.form == SIGNED_BYTES ? add_byte_dots(sums, x, values)
                                     : add_byte_dots(sums, values, x);
}

INLINE vint multiplier_of(Kind kind, vint sub_scale) {
    (void)kind;
    return sub_scale;
}

INLINE vint add_run(Kind kind, vint dots, vint sums, vint multiplier) {
    if (kind.short_runs) return add_word_products(dots, sums, multiplier);
    dots += sums * multiplier;
    KEEP(dots);
    return dots;
}

INLINE vint add_pair_products(vint sums, vint pairs, const int16_t *x) {
    return add_word_products(sums, pairs, splat_int(load_raw(x, 0, 4)));
}

INLINE vint finish_slab_quads(Form form, vint *quads, int count) {
    (void)form;
    vint excess = splat_int(0);
    UNROLLED(i, count) excess = add_byte_dots(excess, splat_int(0x80808080), quads[i]);
    return excess;
}

#endif
