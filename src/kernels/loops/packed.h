/* Reads one vector of columns out of a packed span. kernels/layout.h draws the layout. */
#ifndef LOWGEMM_PACKED_H
#define LOWGEMM_PACKED_H

#include "kernels/loops/expand.h"
#include "kernels/loops/load_numbers.h"

typedef struct {
    const uint8_t *span;
    size_t column; /* the vector's first, within its strip */
} Packed;

/* What all of a span's vectors have in common. A local copy stays in registers. */
typedef struct {
    vint table;
    vfloat constant_offset, scale_factor;
    SpanShape shape;
    size_t block;
    int scale_shift;
    Storage scales, offsets;
} SpanInfo;

INLINE SpanInfo span_info(const Class *c, const Layout *layout, size_t span) {
    const Encoding *encoding = &layout->encoding;
    SpanInfo info = {.constant_offset = splat((float)encoding->constant_offset),
                     .shape = *shape_of_span(layout, span),
                     .block = (size_t)(c->block == LONG_BLOCK ? encoding->block : c->block),
                     .scale_shift = c->bits <= 2 && c->block == 32 ? encoding->scale_shift : 0,
                     .scales = is_plain(c) ? encoding->scales : fixed_scales(c),
                     .offsets = is_plain(c) ? encoding->offsets : fixed_offsets(c)};
    if (has_table(c)) info.table = load_table(encoding->table);
    if (has_codebook(c)) {
        info.scale_factor = splat(encoding->codebook->scale_factor);
        info.shape.k = SPAN, info.shape.blocks = 1;
        info.shape.subs_at = offsetof(Expanded, sub_scales);
        info.shape.codes_at = offsetof(Expanded, lines);
    }
    return info;
}

/* Where to read a vector: as it is stored, or in `room`, into which it expands with the rest of its
 * strip. A strip's first vector must come first. */
INLINE Packed readable(const Class *c, const Layout *layout, Packed w, bool first, Range k,
                       size_t lead, Expanded *room) {
    if (!has_codebook(c)) return w;
    if (first) expand(layout, w.span, k, lead, room);
    return (Packed){(const uint8_t *)room, w.column};
}

/* Where the codes from `k` on lie. That must be the first k of a line. */
INLINE const uint8_t *packed_lines(const Class *c, const SpanInfo *info, Packed w, size_t k) {
    return w.span + 4 * w.column + info->shape.codes_at + k * (size_t)(c->bits * STRIP / 8);
}

/* The unsigned values of the `quad`th four k in `lines`. */
INLINE vint packed_values(const Class *c, const SpanInfo *info, const uint8_t *lines, int quad) {
    const QuadField f = field_of(c->bits, quad);
    vint codes = load_int(lines + f.at);
    /* A table of 0 and 2 needs no shuffle. */
    if (c->bits == 1) return (f.shift ? codes >> (f.shift - 1) : codes + codes) & 0x02020202;
    if (c->bits < 8) codes = codes >> f.shift & field_mask(f.width);
    if (f.width < c->bits)
        codes |=
            load_int(lines + f.at + LINE) << f.width & (field_mask(c->bits) - field_mask(f.width));
    return has_table(c) ? shuffle_bytes(info->table, codes) : codes;
}

/* One branch for all the vectors: `numbers` gets each one's row `block` of the array at `at`. */
INLINE void packed_numbers(Storage storage, const Packed *w, int vectors, size_t at, size_t block,
                           vfloat *numbers) {
    if (storage == STORED_F16)
        UNROLLED(v, vectors)
            numbers[v] = load_numbers(w[v].span + at, block * STRIP + w[v].column, LOWGEMM_F16);
    else if (storage == STORED_F32)
        UNROLLED(v, vectors)
            numbers[v] = load_numbers(w[v].span + at, block * STRIP + w[v].column, LOWGEMM_F32);
    else
        UNROLLED(v, vectors)
            numbers[v] = load_numbers(w[v].span + at, block * STRIP + w[v].column, LOWGEMM_BF16);
}

/* Read as if it were normal, a subnormal gains half of what it lacks to the smallest normal. */
INLINE vfloat halved_e4m3(vint bits) {
    const vfloat normal = (vfloat)((bits << 20) + (119U << 23));
    return choose_float((vsigned)bits < 8, multiply_add(normal, splat(2), splat(-0x1p-7f)), normal);
}

INLINE void packed_scales(const Class *c, const SpanInfo *info, const Packed *w, int vectors,
                          size_t block, vfloat *scales) {
    if (has_table(c) && info->scales == STORED_EXPONENT)
        UNROLLED(v, vectors) {
            vint exponent = load_u8(w[v].span + block * STRIP + w[v].column);
            scales[v] =
                (vfloat)choose((vsigned)exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23);
        }
    else if (has_table(c) && info->scales == STORED_E4M3)
        UNROLLED(v, vectors)
            scales[v] = halved_e4m3(load_u8(w[v].span + block * STRIP + w[v].column));
    else
        packed_numbers(info->scales, w, vectors, 0, block >> info->scale_shift, scales);
    if (has_codebook(c))
        UNROLLED(v, vectors) scales[v] *= info->scale_factor;
}

INLINE vint packed_zero_point(const Class *c, const SpanInfo *info, Packed w, size_t block) {
    size_t bit = block * (size_t)c->bits;
    vint bytes = load_u8(w.span + info->shape.offsets_at + bit / 8 * STRIP + w.column);
    return bytes >> bit % 8 & ((1U << c->bits) - 1);
}

INLINE void packed_offsets(const Class *c, const SpanInfo *info, const Packed *w, int vectors,
                           size_t block, vfloat *offsets) {
    if (info->offsets == STORED_CONSTANT)
        UNROLLED(v, vectors) offsets[v] = info->constant_offset;
    else if (info->offsets == STORED_PACKED)
        UNROLLED(v, vectors) offsets[v] = to_float(packed_zero_point(c, info, w[v], block));
    else
        packed_numbers(info->offsets, w, vectors, info->shape.offsets_at, block, offsets);
}

INLINE vint packed_sub_scale(const Class *c, const SpanInfo *info, Packed w, size_t sub) {
    const uint8_t *bytes = w.span + w.column + info->shape.subs_at + sub * STRIP;
    return shares_sub_byte(c) ? load_u8(bytes) & 15 : load_i8(bytes);
}

/* What multiplies a sub-block's activation sum: the sub-minimum, or else the sub-scale. */
INLINE vint packed_side(const Class *c, const SpanInfo *info, Packed w, size_t sub) {
    if (c->scaling == SUB_ZERO_POINT) return packed_sub_scale(c, info, w, sub);
    const uint8_t *bytes = w.span + w.column + info->shape.subs_at + sub * STRIP;
    return shares_sub_byte(c) ? load_u8(bytes) >> 4 : load_u8(bytes + sub_blocks_of(c) * STRIP);
}

/* Two sub-blocks' sides, as add_pair_products() takes them. */
INLINE vint packed_side_pair(const Class *c, const SpanInfo *info, Packed w, size_t pair) {
    return pair_up(packed_side(c, info, w, 2 * pair), packed_side(c, info, w, 2 * pair + 1));
}

#endif
