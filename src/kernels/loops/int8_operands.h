/* Where the integer tile's operands come from, and in what form. */
#ifndef LOWGEMM_INT8_OPERANDS_H
#define LOWGEMM_INT8_OPERANDS_H

#include "kernels/loops/slab.h"

typedef struct {
    const Class *c;
    Shape shape;
    bool streaming; /* the weights come from `packed` rather than from `slabs` */
} Tile;

enum { DERIVED_BYTES = MAX_TILE_ROWS * 2 * SPAN };

typedef struct {
    SpanInfo info;
    Packed packed[MAX_TILE_VECTORS];
    const Slab *slabs;
    Lookahead ahead;
    float *totals; /* with slabs: the tile's, in memory */
    size_t totals_stride;
    const Int8Span *x; /* the tile's first row */
    int8_t *derived;   /* from x, where a class needs it: its two halves, or its runs' starts */
} Operands;

/* How far ahead of themselves a tile's streams ask for memory, all together. */
enum { BYTES_AHEAD = 4096 };

INLINE int strips_of(Tile t) {
    return (t.shape.vectors + VECTORS_PER_STRIP - 1) / VECTORS_PER_STRIP;
}

/* The lines of a step's codes, and one or two for its share of the scales. */
INLINE int lines_of_step(const Class *c) {
    return step_of(c) / 32 * c->bits + (c->block == 16 ? 2 : 1);
}

/* A step's lines are spread over its quads: a burst would fill the miss buffers and stall. */
INLINE void prefetch_stream(Tile t, const Operands *o, size_t chunk, int quad) {
    const int quads = step_of(t.c) / 4, strips = strips_of(t), all = lines_of_step(t.c) * strips;
    const int first = quad * all / quads, count = (quad + 1) * all / quads - first;
    const size_t ahead =
        BYTES_AHEAD / (size_t)strips + chunk * (size_t)(lines_of_step(t.c) * LINE * 8 / quads);
    UNROLLED(i, count)
        __builtin_prefetch(o->packed[(first + i) % strips * VECTORS_PER_STRIP].span + ahead +
                           (size_t)((first + i) / strips) * LINE);
}

/* A slab is asked for within two tiles, which may be all that a batch has. */
INLINE void prefetch_slab(Tile t, Operands *o) {
    if (!t.streaming) look_ahead(&o->ahead, t.shape.vectors, (lines_of_step(t.c) + 1) / 2);
}

/* Tiers whose byte multiply could saturate, or that have none, take even and odd k as int16. */
INLINE int halves_of(const Class *c) {
    return splits_bytes(c) ? 2 : 1;
}

INLINE vint arranged_half(const Class *c, vint values, int half) {
    if (!splits_bytes(c)) return arrange_values(c, values);
    return half ? (vint)((vwords)values >> 8) : values & 0x00ff00ff;
}

INLINE size_t sub_block_at(const Class *c, size_t chunk, int quad) {
    return c->sub_block == 16 ? 2 * chunk + (size_t)quad / 4 : chunk;
}

/* Its primitives multiply 4 bits by 8, whichever operand has which. */
#define NIBBLE_CLASS (&CLASSES[CLASS_bits4_block32])
_Static_assert(255 * 8 * 32 / 2 <= INT16_MAX, "a chunk of nibbles must not overflow");

/* A few rows are cheaper to split than the weights: x = 16 * high + low, both within [-8, 8], which
 * a byte multiply takes without saturating. That needs registers for two tiles of sums. */
INLINE bool splits_nibbles(Tile t) {
    return t.streaming && splits_bytes(t.c) && t.c->sub_block != 16 &&
           sums_in_int16(NIBBLE_CLASS) && 4 * t.shape.rows * t.shape.vectors <= REGISTERS;
}

INLINE void split_activations(Tile t, const Int8Span *x, int8_t *split) {
    for (int r = 0; r < t.shape.rows; r++, split += (size_t)2 * SPAN)
        UNROLLED(i, SPAN / (4 * LANES)) {
            size_t k = (size_t)i * 4 * LANES;
            vint codes = load_int(x[r].codes + k);
            if (splits_nibbles(t)) {
                vsigned_bytes low = (((vsigned_bytes)codes & 15) ^ 8) - 8;
                store_int(split + k, (vint)low);
                store_int(split + SPAN + k, (vint)(((vsigned_bytes)codes >> 4) - (low < 0)));
            } else {
                store_int(split + k, (vint)((vsigned_words)((vwords)codes << 8) >> 8));
                store_int(split + SPAN + k, (vint)((vsigned_words)codes >> 8));
            }
        }
}

#ifndef CENTRES_RUNS
#define CENTRES_RUNS(c) ((void)(c), false)
#endif

INLINE vint add_neighbouring_lanes(vint a, vint b) {
    return (vint)((vwords)alternate_lanes(a, b, 0) + (vwords)alternate_lanes(a, b, 1));
}

/* Where a centred run starts: what its 16 activations give against the zero point. */
INLINE void find_run_starts(Tile t, const Int8Span *x, int8_t *starts) {
    const vint zero_point = splat_int(0x01010101U << (t.c->value_bits - 1));
    for (int r = 0; r < t.shape.rows; r++)
        for (size_t k = 0; k < SPAN; k += (size_t)16 * LANES, starts += sizeof(vint)) {
            vint quads[4];
            UNROLLED(i, 4)
                quads[i] = add_dot(NIBBLE_CLASS, splat_int(0), zero_point,
                                   load_int(x[r].codes + k + (size_t)i * sizeof(vint)));
            store_int(starts, add_neighbouring_lanes(add_neighbouring_lanes(quads[0], quads[1]),
                                                     add_neighbouring_lanes(quads[2], quads[3])));
        }
}

INLINE vint run_start_at(Tile t, const Operands *o, int row, size_t sub) {
    return splat_int(CENTRES_RUNS(t.c) ? load_raw(o->derived, (size_t)row * MAX_BLOCKS + sub, 4)
                                       : 0);
}

/* Split slabs have room for value * sub-scale, so their sums need no further multiply. */
INLINE bool applies_sub_scales(Tile t) {
    return t.c->sub_block && (t.streaming || !splits_bytes(t.c));
}

INLINE vint values_at(Tile t, const Operands *o, int v, size_t chunk, int quad, int half) {
    if (!t.streaming) return (o->slabs[v].values + 8 * chunk)[quad + half * SPAN / 4];
    return arranged_half(t.c, packed_values(t.c, &o->info, o->packed[v], chunk, quad), half);
}

INLINE vint activations_at(Tile t, const Operands *o, int row, size_t chunk, int quad, int half) {
    const int8_t *codes =
        splits_bytes(t.c) ? o->derived + (size_t)(2 * row + half) * SPAN : o->x[row].codes;
    return splat_quad(t.c, codes + 32 * chunk, quad);
}

INLINE vint multiplier_at(Tile t, const Operands *o, int v, size_t sub) {
    if (!t.streaming) return o->slabs[v].sub_scales[sub];
    return multiplier_of(t.c, packed_sub_scale(t.c, &o->info, o->packed[v], sub));
}

#endif
