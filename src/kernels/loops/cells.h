/* Reads attention's cache, a panel at a time. A panel is four vectors across.
 *
 *     keys are transposed  step i = | k0[i] k1[i] k2[i] ... |      a key in each lane
 *     values are not       step j = | vj[0] vj[1] vj[2] ... |      an element in each lane
 *
 * So both products are the same loop, and neither needs a horizontal sum. Keys are transposed while
 * they are still in the cache's type, which takes fewer shuffles. */
#ifndef LOWGEMM_CELLS_H
#define LOWGEMM_CELLS_H

#include "kernels/loops/cache_codes.h"
#include "kernels/loops/prefetch.h"

enum { CELL_VECTORS = 4, CELL_PANEL = CELL_VECTORS * LANES, PIECE_BYTES = 16 };

/* Where a panel's floats come from. */
typedef enum {
    SLAB,       /* floats [step][CELL_VECTORS] */
    KEY_HALVES, /* fp16 [step][CELL_PANEL] */
    KEY_BYTES,  /* ByteKeys [step / KV_BLOCK] */
    F16_VALUES, /* the cache itself, from here on */
    Q8_0_VALUES,
    Q4_0_VALUES,
    BF16_VALUES,
    F32_VALUES
} Source;

/* An element is byte * scale + offset. That product is exact, so fusing changes nothing. */
typedef struct {
    vfloat scales[CELL_VECTORS], offsets[CELL_VECTORS];
    vint quads[KV_BLOCK / 4][CELL_VECTORS];
} ByteKeys;

typedef struct {
    Source source;
    const uint8_t *base;
    const size_t *offsets; /* of the values' rows */
    size_t first;          /* the values' first element */
} Panel;

/* Fetches as many bytes as so many elements have. Keys take two passes, so each fetches half. */
INLINE void keep_ahead(Prefetch *ahead, Source source, int elements) {
    const int bits = source == KEY_HALVES || source == Q8_0_VALUES  ? 8
                     : source == KEY_BYTES || source == Q4_0_VALUES ? 4
                                                                    : 16;
    fetch_lines(ahead, (elements * bits / 8 + LINE - 1) / LINE);
}

/* The types that the panels read in place. */
INLINE bool is_common(lowgemm_type type) {
    return type <= LOWGEMM_Q4_0;
}

/* Any other becomes rows of floats first. */
APART Cells widen_cells(const Cells *cells, size_t offsets[SHEET], float *room, Prefetch *ahead) {
    const size_t size = cells->size, bytes = cell_bytes(cells->type, size);
    for (size_t key = 0; key < SHEET; key++) {
        const uint8_t *row = cells->base + cells->offsets[key];
        vfloat *to = (vfloat *)(room + key * size);
        offsets[key] = key * size * sizeof(float);
        fetch_bytes(ahead, bytes / 2);
#define WIDEN_ROW(name)                                                                            \
    if (!is_common(LOWGEMM_##name) && cells->type == LOWGEMM_##name)                               \
        widen_row(LOWGEMM_##name, row, size, to);
        FOR_EACH_CACHE_TYPE(WIDEN_ROW)
    }
    return (Cells){(const uint8_t *)room, offsets, size, LOWGEMM_F32};
}

/* ---- Floats from a panel ---- */

INLINE Source source_of_values(lowgemm_type type) {
    return type == LOWGEMM_F16    ? F16_VALUES
           : type == LOWGEMM_Q8_0 ? Q8_0_VALUES
           : type == LOWGEMM_Q4_0 ? Q4_0_VALUES
           : type == LOWGEMM_BF16 ? BF16_VALUES
                                  : F32_VALUES;
}

/* Where a tile is in a panel. Finding its start once keeps that out of the loops. */
typedef struct {
    const uint8_t *at, *scale;
    const size_t *offsets;
    uint32_t shift; /* to the nibbles, for a tile that is narrower than a block */
} Cursor;

INLINE Cursor cursor_at(Source source, const Panel *panel, size_t vector) {
    const size_t first = panel->first + vector * LANES, within = first % KV_BLOCK;
    const bool nibbles = source == Q4_0_VALUES;
    Cursor cursor = {.at = panel->base, .offsets = panel->offsets};
    if (source == Q8_0_VALUES || nibbles) {
        cursor.scale = cursor.at + cell_bytes(nibbles ? LOWGEMM_Q4_0 : LOWGEMM_Q8_0, first);
        cursor.at = cursor.scale + SCALE_BYTES + (nibbles ? within % 16 : within);
        cursor.shift = within < 16 ? 0 : 4;
    } else {
        const bool is_half = source == KEY_HALVES || source == F16_VALUES || source == BF16_VALUES;
        cursor.at += first * (is_half ? 2 : 4);
    }
    if (source == KEY_BYTES) cursor.scale = cursor.at, cursor.at += offsetof(ByteKeys, quads);
    return cursor;
}

INLINE vfloat load_quantized(lowgemm_type type, const Cursor *cursor, int vectors, int v) {
    const size_t row = cell_bytes(type, (size_t)v * LANES);
    const int within = v * LANES % KV_BLOCK;
    const vfloat scale = splat_f16(cursor->scale + row);
    if (type == LOWGEMM_Q8_0) return to_float(load_i8(cursor->at + row + within)) * scale;
    const vint pairs = load_u8(cursor->at + row + within % 16);
    const vint codes = vectors * LANES < KV_BLOCK ? pairs >> cursor->shift & 15
                       : within < 16              ? pairs & 15
                                                  : pairs >> 4;
    return multiply_add(to_float(codes), scale, scale * -8.0f);
}

/* The steps that a cursor moves at once. */
enum { STEPS = 8 };

/* The cursor for one of its STEPS. Values move to that key's row. */
INLINE Cursor at_step(Source source, Cursor cursor, int step) {
    if (source < F16_VALUES) return cursor;
    cursor.at += cursor.offsets[step];
    KEEP_POINTER(cursor.at);
    if (source == Q8_0_VALUES || source == Q4_0_VALUES) cursor.scale += cursor.offsets[step];
    return cursor;
}

/* Vector `v` of a tile, from what at_step() gave. */
INLINE vfloat load_cell(Source source, const Cursor *cursor, int vectors, int step, int v) {
    const size_t first = (size_t)v * LANES;
    const vfloat *scale = (const vfloat *)cursor->scale;
    switch (source) {
    case SLAB: return ((const vfloat *)cursor->at)[step * CELL_VECTORS + v];
    case KEY_HALVES: return load_numbers(cursor->at, step * CELL_PANEL + first, LOWGEMM_F16);
    case KEY_BYTES:
        return multiply_add(to_float(byte_of_lanes(
                                ((const vint *)cursor->at)[step / 4 * CELL_VECTORS + v], step % 4)),
                            scale[v], scale[CELL_VECTORS + v]);
    case Q8_0_VALUES: return load_quantized(LOWGEMM_Q8_0, cursor, vectors, v);
    case Q4_0_VALUES: return load_quantized(LOWGEMM_Q4_0, cursor, vectors, v);
    case F16_VALUES: return load_numbers(cursor->at, first, LOWGEMM_F16);
    case BF16_VALUES: return load_numbers(cursor->at, first, LOWGEMM_BF16);
    default: return load_numbers(cursor->at, first, LOWGEMM_F32);
    }
}

INLINE void advance(Source source, Cursor *cursor) {
    if (source >= F16_VALUES) cursor->offsets += STEPS;
    if (source == SLAB) cursor->at += STEPS * CELL_PANEL * sizeof(float);
    if (source == KEY_HALVES) cursor->at += STEPS * CELL_PANEL * sizeof(uint16_t);
    if (source != KEY_BYTES) return;
    cursor->at += STEPS * CELL_PANEL;
    if (cursor->at != cursor->scale + sizeof(ByteKeys)) return;
    cursor->scale = cursor->at;
    cursor->at += offsetof(ByteKeys, quads);
}

INLINE void widen_from(Source source, int vectors, const Panel *panel, size_t first_vector,
                       size_t steps, vfloat *slab, Prefetch *ahead) {
    Cursor cursor = cursor_at(source, panel, first_vector);
    for (size_t done = 0; done < steps; done += STEPS, advance(source, &cursor)) {
        UNROLLED(step, STEPS) {
            const Cursor here = at_step(source, cursor, step);
            vfloat cells[CELL_VECTORS];
            UNROLLED(v, vectors) cells[v] = load_cell(source, &here, vectors, step, v);
            UNROLLED(v, vectors) slab[(done + (size_t)step) * CELL_VECTORS + v] = cells[v];
        }
        if (source >= F16_VALUES) keep_ahead(ahead, source, STEPS * vectors * LANES / 2);
    }
}

/* Only values can end within a panel, where the slab gets zeros. */
INLINE void widen_columns(Source source, const Panel *panel, size_t columns, size_t steps,
                          vfloat *slab, Prefetch *ahead) {
    enum { VECTORS = HEAD_STEP / LANES };
    if (source < F16_VALUES || columns == CELL_PANEL || LANES == 4) {
        widen_from(source, CELL_VECTORS, panel, 0, steps, slab, ahead);
        return;
    }
    memset(slab, 0, steps * CELL_PANEL * sizeof(float));
    for (size_t v = 0; v * LANES < columns; v += VECTORS)
        widen_from(source, VECTORS, panel, v, steps, slab + v, ahead);
}

/* Turns any panel into a SLAB. */
APART Panel widen(const Panel *panel, size_t columns, size_t steps, vfloat *slab, Prefetch *ahead) {
    switch (panel->source) {
    case KEY_HALVES: widen_columns(KEY_HALVES, panel, columns, steps, slab, ahead); break;
    case KEY_BYTES: widen_columns(KEY_BYTES, panel, columns, steps, slab, ahead); break;
    case F16_VALUES: widen_columns(F16_VALUES, panel, columns, steps, slab, ahead); break;
    case Q8_0_VALUES: widen_columns(Q8_0_VALUES, panel, columns, steps, slab, ahead); break;
    case Q4_0_VALUES: widen_columns(Q4_0_VALUES, panel, columns, steps, slab, ahead); break;
    case BF16_VALUES: widen_columns(BF16_VALUES, panel, columns, steps, slab, ahead); break;
    case F32_VALUES: widen_columns(F32_VALUES, panel, columns, steps, slab, ahead); break;
    default: return *panel;
    }
    return (Panel){.source = SLAB, .base = (const uint8_t *)slab};
}

#endif
