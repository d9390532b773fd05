/* The fp32 kernel. A slab's bytes become exactly the weights that dequantize() gives: in registers
 * for a few rows, and FP32_DEPTH k at a time in the L1 cache for more. */
#ifndef LOWGEMM_FP32_H
#define LOWGEMM_FP32_H

#include "kernels/loops/fp32_few.h"

_Static_assert(FP32_HELD_ROWS >= 2 || (int)FP32_VECTORS == MAX_TILE_VECTORS,
               "only held rows can have a wider panel than the tile's");

/* A span's numbers, and FP32_DEPTH k of its values. Each sub-block counts as a block. */
typedef struct {
    _Alignas(LINE) vint values[MAX_TILE_VECTORS][FP32_DEPTH / 4];
    vfloat scales[MAX_BLOCKS][MAX_TILE_VECTORS], offsets[MAX_BLOCKS][MAX_TILE_VECTORS];
} ByteSlab;

INLINE void spread_over_sub_blocks(const Class *c, const SpanInfo *info, Packed w, int v,
                                   ByteSlab *slab) {
    const vfloat scale = slab->scales[0][v], offset = slab->offsets[0][v];
    for (size_t sub = 0; sub < sub_blocks_of(c); sub++) {
        slab->scales[sub][v] = scale * to_float(packed_sub_scale(c, info, w, sub));
        slab->offsets[sub][v] =
            has_minimum(c) ? -(offset * to_float(packed_side(c, info, w, sub))) : offset;
    }
}

INLINE void unpack_bytes(const Class *c, const Pass *pass, Range k, Expanded *room,
                         ByteSlab *slab) {
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    if (k.first == 0) {
        unpack_scales(c, &info, pass->weights, MAX_TILE_VECTORS, (vfloat *)slab->scales);
        unpack_offsets(c, &info, pass->weights, MAX_TILE_VECTORS, (vfloat *)slab->offsets);
    }
    ROLLED_FOR(int v = 0; v < pass->vectors; v++) {
        const Packed w =
            readable(c, pass->layout, pass->weights[v], v % VECTORS_PER_STRIP == 0, k, 0, room);
        if (k.first == 0) spread_over_sub_blocks(c, &info, w, v, slab);
        vint *to = slab->values[v];
        for (size_t chunk = k.first; chunk < k.end; chunk += 32, to += 8) {
            vint values[8];
            const uint8_t *lines = packed_lines(c, &info, w, chunk);
            UNROLLED(quad, 8) values[quad] = packed_values(c, &info, lines, quad);
            UNROLLED(quad, 8) to[quad] = values[quad];
        }
    }
}

#define DEFINE_UNPACK_BYTES(name, ...)                                                             \
    static void unpack_bytes_##name(const Pass *pass, Range k, Expanded *room, ByteSlab *slab) {   \
        unpack_bytes(&CLASSES[CLASS_##name], pass, k, room, slab);                                 \
    }
FOR_EACH_CLASS(DEFINE_UNPACK_BYTES)

#define UNPACK_BYTES_ENTRY(name, ...) unpack_bytes_##name,
static void (*const UNPACK_BYTES[CLASS_COUNT])(const Pass *, Range, Expanded *,
                                               ByteSlab *) = {FOR_EACH_CLASS(UNPACK_BYTES_ENTRY)};

/* Sixteen k of one vector. With a minimum, value * scale is exact, so fusing changes nothing. */
typedef struct {
    vfloat scale, offset;
} Affine;

INLINE vfloat weight_of(bool minimum, vint values, int byte, Affine affine) {
    vfloat value = to_float(byte_of_lanes(values, byte));
    return minimum ? multiply_add(value, affine.scale, affine.offset)
                   : (value - affine.offset) * affine.scale;
}

typedef vfloat FloatSlab[FP32_DEPTH][FP32_VECTORS];

/* Dequantizes into `weights` if `shape` has no rows, and otherwise multiplies those at once. */
INLINE void dequantize_as(bool minimum, Shape shape, Pass *pass, const ByteSlab *slab, Range k,
                          FloatSlab weights) {
    const Encoding *encoding = &pass->layout->encoding;
    const uint32_t block_k =
        (uint32_t)(encoding->sub_block ? encoding->sub_block : encoding->block);
    const FloatSpan *x = pass->prepared;
    const int vectors = shape.vectors;
    Lookahead ahead = pass->ahead;
    FloatTile totals;
    load_totals(shape, vectors, pass->totals, pass->totals_stride, totals);
    for (size_t group = 0; group < k.end - k.first; group += 16) {
        const uint32_t block = (uint32_t)(k.first + group) / block_k;
        const vfloat *scales = slab->scales[block], *offsets = slab->offsets[block];
        UNROLLED(quad, 4) {
            look_ahead(&ahead, vectors, quad ? 1 : 2);
            vint values[MAX_TILE_VECTORS];
            UNROLLED(v, vectors) values[v] = (slab->values[v] + group / 4)[quad];
            UNROLLED(byte, 4) {
                const size_t at = group + (size_t)(4 * quad + byte);
                if (shape.rows && REGISTERS < 32) FORGET_MEMORY(); /* or the totals spill */
                UNROLLED(v, vectors) {
                    const Affine affine = {scales[v], offsets[v]};
                    const vfloat weight = weight_of(minimum, values[v], byte, affine);
                    if (!shape.rows) weights[at][v] = weight;
                    UNROLLED(r, shape.rows)
                        totals[r][v] =
                            add_product(totals[r][v], splat((x[r].values + k.first)[at]), weight);
                }
            }
        }
    }
    pass->ahead = ahead;
    store_totals(shape, vectors, pass->totals, pass->totals_stride, totals);
}

INLINE void dequantize(Shape shape, Pass *pass, const ByteSlab *slab, Range k, FloatSlab weights) {
    if (has_minimum(&CLASSES[pass->layout->class_id]))
        dequantize_as(true, shape, pass, slab, k, weights);
    else
        dequantize_as(false, shape, pass, slab, k, weights);
}

/* A row at a time. Given the whole tile, compilers work out every address early, and spill them. */
INLINE void move_totals(bool store, Shape shape, float *at, size_t stride, FloatTile tile) {
    UNROLLED(r, shape.rows) {
        KEEP_POINTER(at);
        UNROLLED(v, shape.vectors)
            if (store)
                store_float(at + (size_t)v * LANES, tile[r][v]);
            else
                tile[r][v] = load_float(at + (size_t)v * LANES);
        at += stride;
    }
}

/* Runs whole tiles from row `row` on, and returns the first row that is left. */
INLINE size_t run_fp32_tiles(Shape shape, Pass *pass, FloatSlab weights, Range k, size_t row) {
    const size_t stride = pass->totals_stride, rows = (size_t)shape.rows;
    const size_t advance = rows * pass->share_of_row / (SPAN / 4);
    /* Tiles of 256 bits and up outrun the L3 cache. They fetch the next span as they go. */
    const int lines = LANES >= 8 ? (shape.rows + 3) / 4 : 0;
    const uint8_t *ahead = pass->next_rows;
    for (; row + rows <= pass->rows; row += rows) {
        const FloatSpan *x = (const FloatSpan *)pass->prepared + row;
        FloatTile totals;
        move_totals(false, shape, pass->totals + row * stride, stride, totals);
        for (size_t at = k.first; at < k.end; at += 4, ahead += advance)
            UNROLLED(i, 4) {
                if (i < lines) PREFETCH_TO_L2(ahead + i * LINE);
                vfloat weight[FP32_VECTORS];
                UNROLLED(v, shape.vectors) {
                    weight[v] = (weights + (at - k.first))[i][v];
                    KEEP(weight[v]);
                }
                UNROLLED(r, shape.rows) {
                    const Factor factor = load_factor(x[r].values + at + i);
                    UNROLLED(v, shape.vectors)
                        totals[r][v] = add_scaled(totals[r][v], factor, weight[v]);
                }
            }
        move_totals(true, shape, pass->totals + row * stride, stride, totals);
    }
    pass->next_rows = ahead;
    return row;
}

INLINE void multiply_floats(int vectors, Pass *pass, const ByteSlab *slab, Range k,
                            FloatSlab weights) {
    dequantize((Shape){0, vectors}, pass, slab, k, weights);
    size_t row = run_fp32_tiles((Shape){FP32_ROWS, vectors}, pass, weights, k, 0);
    UNROLLED(halving, 3)
        if (4 >> halving < FP32_ROWS)
            row = run_fp32_tiles((Shape){4 >> halving, vectors}, pass, weights, k, row);
}

/* One, two or four rows, whose totals stay in registers. Three read on into the padding. */
INLINE void multiply_held_rows(Pass *pass, const ByteSlab *slab, Range k) {
    const int rows = pass->rows == 3 ? 4 : (int)pass->rows;
    UNROLLED(doubling, __builtin_ctz(FP32_HELD_ROWS) + 1)
        UNROLLED(halving, 3) {
            const int height = 1 << doubling, panel = fp32_panel_for((size_t)height);
            if (rows == height && is_panel_width(pass, panel, halving))
                dequantize((Shape){height, panel >> halving}, pass, slab, k, NULL);
        }
}

static void fp32_pass(Pass *pass) {
    const size_t span_k = shape_of_span(pass->layout, pass->span)->k;
    ByteSlab slab;
    union { /* the stack has no room for both */
        Expanded codes;
        FloatSlab weights;
    } room;
    for (size_t first = 0; first < span_k; first += FP32_DEPTH) {
        const Range k = {first, smaller(first + FP32_DEPTH, span_k)};
        UNPACK_BYTES[pass->layout->class_id](pass, k, &room.codes, &slab);
        if (pass->rows <= FP32_HELD_ROWS)
            multiply_held_rows(pass, &slab, k);
        else
            UNROLLED(halving, 3)
                if (is_panel_width(pass, FP32_VECTORS, halving))
                    multiply_floats(FP32_VECTORS >> halving, pass, &slab, k, room.weights);
    }
}

static void fp32_kernel(const Task *task) {
    if (reads_in_place(task)) {
        run_in_place(task);
        return;
    }
    const size_t row_bytes = outgrows_l2(task, sizeof(FloatSpan)) ? sizeof(FloatSpan) : 0;
    run_passes(task, (size_t)fp32_panel_for(task->rows), row_bytes, fp32_pass);
}

#define FP32_KERNEL(needs)                                                                         \
    {                                                                                              \
        .name = "fp32", .compute = LOWGEMM_COMPUTE_FP32, .features = needs,                        \
        .tile_rows = FP32_ROWS, .tile_columns = FP32_VECTORS * LANES,                              \
        .task_columns = LANES == 8 ? 32 : 64, .run = fp32_kernel                                   \
    }

#endif
