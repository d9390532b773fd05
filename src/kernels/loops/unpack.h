/* Unpacking: the only step of a product with many rows that knows a class's bits. It writes a slab
 * in the form that the tier's slab_kind() asks for, and does whatever can be done once for all
 * rows. Signed forms get an integer zero point, and a sub-scale that fits, folded into the values.
 */
#ifndef LOWGEMM_UNPACK_H
#define LOWGEMM_UNPACK_H

#include "kernels/loops/slab.h"

INLINE bool is_signed(Form form) {
    return form == SIGNED_BYTES || form == WORDS;
}

INLINE bool has_offsets(Kind kind) {
    return kind.correction != NOTHING && kind.correction != CENTRED;
}

INLINE bool folds_sub_scales(const Class *c, Kind kind) {
    return c->sub_block && !kind.run;
}

/* Over slabs, these have a zero point of 64. */
INLINE bool is_centred_run_of_16(Kind kind) {
    return kind.correction == CENTRED && kind.run == 16;
}

/* A short run's multiplier must have a high word of 0, so its values take its sign. */
INLINE bool folds_signs(const Class *c, Kind kind) {
    return SHORT_RUNS && kind.run && c->scaling == SUB_ZERO_POINT && !has_codebook(c);
}

/* Sub-blocks of 16 have values of either sign, up to half their range. In those of 32, activations
 * of one sign can meet one end of the range, and the others the other end. */
INLINE size_t short_reach_of(const Class *c, const Encoding *encoding) {
    if (has_codebook(c))
        return (size_t)(INT16_MAX / (encoding->codebook->largest_value * c->sub_block / 16));
    return INT16_MAX / (c->sub_block == 16 ? 1U << (c->value_bits - 1) : (1U << c->value_bits) - 1);
}

/* The integer that a signed form takes from each of a block's values, in every lane. */
INLINE vint zero_of_block(const Class *c, Form form, const SpanInfo *info, Packed w, size_t block) {
    if (has_minimum(c)) return splat_int(0);
    if (info->offsets == STORED_CONSTANT) return round_to_int(info->constant_offset);
    if (form == SIGNED_BYTES && c->value_bits == 8) return splat_int(128);
    return info->offsets == STORED_PACKED ? packed_zero_point(c, info, w, block) : splat_int(0);
}

/* `zero` fills every byte, or for WORDS every word. Products with a sub-scale are negated, as the
 * scale then is, because Q3_K's reach 128. Bytes are multiplied two at a time: with 128 added each
 * product is within [0, 255], so no borrow remains between them. */
INLINE vint fold_values(const Class *c, Kind kind, vint values, vint zero, vint sub_scale) {
    if (folds_signs(c, kind)) {
        const vint negative = (vint)((vsigned)sub_scale >> 31);
        values ^= negative, zero ^= negative;
    }
    if (!folds_sub_scales(c, kind))
        return kind.form == WORDS ? (vint)((vwords)values - (vwords)zero)
                                  : (vint)((vbytes)values - (vbytes)zero);
    const vwords factor = (vwords)twice_in_lane(sub_scale);
    if (kind.form == WORDS) return (vint)(((vwords)zero - (vwords)values) * factor);
    return (vint)((vwords)zero * factor + 0x8080 - (vwords)values * factor) ^ 0x80808080;
}

/* Unpacks `count` quads of `lines` from `quad` on, which share a sub-scale if there is one. Returns
 * their excess: see finish_slab_quads(). */
INLINE vint unpack_quads(const Class *c, Kind kind, const SpanInfo *info, const uint8_t *lines,
                         int quad, int count, vint zero, vint sub_scale, vint *to) {
    const int halves = value_halves(kind.form);
    vint quads[16];
    UNROLLED(i, count) {
        const vint values = packed_values(c, info, lines, quad + i);
        UNROLLED(half, halves) {
            vint arranged = arrange_values(kind.form, values, half);
            if (is_signed(kind.form)) arranged = fold_values(c, kind, arranged, zero, sub_scale);
            if (is_centred_run_of_16(kind))
                arranged += 0x01010101 * (64 - (1U << (c->value_bits - 1)));
            quads[i * halves + half] = arranged;
        }
    }
    vint excess = finish_slab_quads(kind.form, quads, count * halves);
    if (is_crossed(kind))
        UNROLLED(i, count) excess = add_word_products(excess, quads[2 * i], quads[2 * i + 1]);
    UNROLLED(i, count * halves) to[(quad * halves + i) * PANEL_VECTORS] = quads[i];
    return excess;
}

/* The values of vector `v` of the panel, with their blocks' starts and their runs' multipliers. */
INLINE void unpack_vector(const Class *c, Kind kind, const SpanInfo *info, Packed w, int v,
                          Slab *slab) {
    const int step = c->block == 16 ? 16 : 32, group = c->sub_block ? c->sub_block : step;
    const uint8_t *lines = packed_lines(c, info, w, 0);
    const uint8_t *end = packed_lines(c, info, w, info->shape.k);
    vint *to = (vint *)slab->values + v;
    for (size_t block = 0, sub = 0; lines < end; block++) {
        vint zero = twice_in_lane(zero_of_block(c, kind.form, info, w, block));
        if (kind.form != WORDS) zero |= zero << 8;
        vint start = splat_int(0);
        size_t steps = info->block / (size_t)step;
        do {
            UNROLLED(i, step / group) {
                const vint sub_scale = c->sub_block ? packed_sub_scale(c, info, w, sub) : zero;
                const vint excess = unpack_quads(c, kind, info, lines, i * group / 4, group / 4,
                                                 zero, sub_scale, to);
                if (c->sub_block && kind.run) {
                    const vint sign = (vint)((vsigned)sub_scale >> 31);
                    const int copies = c->sub_block / kind.sub_block;
                    UNROLLED(copy, copies)
                        slab->multipliers[sub * (size_t)copies + (size_t)copy][v] = multiplier_of(
                            kind, folds_signs(c, kind) ? (sub_scale ^ sign) - sign : sub_scale);
                    if (SHORT_RUNS) slab->starts[sub][v] = -excess;
                }
                start -= excess;
                sub++;
            }
            lines += step * c->bits * STRIP / 8;
            to += step / 4 * value_halves(kind.form) * PANEL_VECTORS;
        } while (c->block != step && --steps && lines < end);
        if (has_block_starts(kind)) slab->starts[block][v] = start;
    }
}

INLINE void unpack_numbers(const Class *c, Kind kind, const SpanInfo *info, const Packed *w,
                           Slab *slab) {
    unpack_scales(c, info, w, PANEL_VECTORS, (vfloat *)slab->scales);
    if (folds_sub_scales(c, kind))
        UNROLLED(v, PANEL_VECTORS) slab->scales[0][v] = -slab->scales[0][v];
    if (!has_offsets(kind)) return;
    unpack_offsets(c, info, w, PANEL_VECTORS, (vfloat *)slab->offsets);
    /* Integers stay exact, so their bias can go here. */
    if (kind.form == SIGNED_BYTES && c->value_bits == 8 && kind.correction == LESS_ZERO_POINT)
        for (size_t b = 0; b < info->shape.blocks; b++)
            UNROLLED(v, PANEL_VECTORS) slab->offsets[b][v] -= 128;
}

INLINE void unpack(const Class *c, Kind kind, const Pass *pass, Slab *slab) {
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    unpack_numbers(c, kind, &info, pass->weights, slab);
    if (SHORT_RUNS && kind.run) slab->short_reach = short_reach_of(c, &pass->layout->encoding);
    Expanded own_room, *room = has_offsets(kind) ? &own_room : &slab->room;
    const int vectors = (int)smaller((size_t)pass->vectors, PANEL_VECTORS);
    ROLLED_FOR(int v = 0; v < vectors; v++) {
        const Packed w = readable(c, pass->layout, pass->weights[v], v % VECTORS_PER_STRIP == 0,
                                  (Range){0, SPAN}, 0, room);
        unpack_vector(c, kind, &info, w, v, slab);
        for (size_t pair = 0; has_sides(kind) && pair < sub_blocks_of(c) / 2; pair++)
            slab->side_pairs[pair][v] = packed_side_pair(c, &info, w, pair);
    }
}

#endif
