/* The fp32 kernel. A slab's bytes become exactly the weights that dequantize() gives: in registers
 * for one row, and FP32_DEPTH k at a time in the L1 cache for more. */
#ifndef LOWGEMM_FP32_H
#define LOWGEMM_FP32_H

#include "kernels/loops/passes.h"

/* With sub-blocks, each of them counts as a block. */
typedef struct {
    vint values[SPAN / 4][FP32_VECTORS];
    vfloat scales[MAX_BLOCKS][FP32_VECTORS], offsets[MAX_BLOCKS][FP32_VECTORS];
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

INLINE void unpack_bytes(const Class *c, const Pass *pass, ByteSlab *slab) {
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    unpack_scales(c, &info, pass->weights, FP32_VECTORS, (vfloat *)slab->scales);
    unpack_offsets(c, &info, pass->weights, FP32_VECTORS, (vfloat *)slab->offsets);
    ROLLED for (int v = 0; v < FP32_VECTORS; v++) {
        const Packed w = pass->weights[v];
        spread_over_sub_blocks(c, &info, w, v, slab);
        for (size_t chunk = 0; chunk < info.shape.k / 32; chunk++) {
            vint values[8];
            const uint8_t *lines = packed_lines(c, &info, w, 32 * chunk);
            UNROLLED(quad, 8) values[quad] = packed_values(c, &info, lines, quad);
            vint *to = (vint *)(slab->values + 8 * chunk) + v;
            UNROLLED(quad, 8) to[quad * FP32_VECTORS] = values[quad];
        }
    }
}

#define DEFINE_UNPACK_BYTES(name, ...)                                                             \
    static void unpack_bytes_##name(const Pass *pass, ByteSlab *slab) {                            \
        unpack_bytes(&CLASSES[CLASS_##name], pass, slab);                                          \
    }
FOR_EACH_CLASS(DEFINE_UNPACK_BYTES)

#define UNPACK_BYTES_ENTRY(name, ...) unpack_bytes_##name,
static void (*const UNPACK_BYTES[CLASS_COUNT])(const Pass *,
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

/* Dequantizes k in [first, end) into `weights`, or with `one_row` multiplies them at once. */
INLINE void dequantize(bool minimum, bool one_row, Pass *pass, const ByteSlab *slab, size_t first,
                       size_t end, FloatSlab weights) {
    const Encoding *encoding = &pass->layout->encoding;
    const uint32_t block_k =
        (uint32_t)(encoding->sub_block ? encoding->sub_block : encoding->block);
    const float *x = ((const FloatSpan *)pass->prepared)->values;
    const Shape shape = {1, FP32_VECTORS};
    FloatTile totals;
    if (one_row) load_totals(shape, pass->vectors, pass->totals, 0, totals);
    for (size_t group = first; group < end; group += 16) {
        Affine affine[FP32_VECTORS];
        const uint32_t block = (uint32_t)group / block_k;
        UNROLLED(v, FP32_VECTORS)
            affine[v] = (Affine){slab->scales[block][v], slab->offsets[block][v]};
        look_ahead(&pass->ahead, FP32_VECTORS, 5);
        UNROLLED(quad, 4) {
            vint values[FP32_VECTORS];
            UNROLLED(v, FP32_VECTORS) values[v] = slab->values[group / 4 + (size_t)quad][v];
            UNROLLED(byte, 4)
                UNROLLED(v, FP32_VECTORS) {
                    size_t k = group + (size_t)(4 * quad + byte);
                    vfloat weight = weight_of(minimum, values[v], byte, affine[v]);
                    if (one_row) {
                        totals[0][v] = add_product(totals[0][v], splat(x[k]), weight);
                    } else {
                        weights[k - first][v] = weight;
                    }
                }
        }
    }
    if (one_row) store_totals(shape, pass->vectors, pass->totals, 0, totals);
}

/* Runs whole tiles from row `row` on, and returns the first row that is left. */
INLINE size_t run_fp32_tiles(int rows, Pass *pass, FloatSlab weights, size_t first, size_t end,
                             size_t row) {
    const Shape shape = {rows, FP32_VECTORS};
    const size_t stride = pass->totals_stride;
    for (; row + (size_t)rows <= pass->rows; row += (size_t)rows) {
        const FloatSpan *x = (const FloatSpan *)pass->prepared + row;
        FloatTile totals;
        load_totals(shape, pass->vectors, pass->totals + row * stride, stride, totals);
        for (size_t k = first; k < end; k += 4)
            UNROLLED(i, 4) {
                vfloat weight[FP32_VECTORS];
                UNROLLED(v, FP32_VECTORS) {
                    weight[v] = (weights + (k - first))[i][v];
                    KEEP(weight[v]);
                }
                UNROLLED(r, rows)
                    UNROLLED(v, FP32_VECTORS)
                        totals[r][v] =
                            add_row_product(totals[r][v], r, x[r].values + k + i, weight[v]);
            }
        store_totals(shape, pass->vectors, pass->totals + row * stride, stride, totals);
    }
    return row;
}

static void fp32_pass(Pass *pass) {
    size_t span_k = shape_of_span(pass->layout, pass->span)->k;
    bool minimum = has_minimum(&CLASSES[pass->layout->class_id]);
    ByteSlab slab;
    UNPACK_BYTES[pass->layout->class_id](pass, &slab);

    if (pass->rows == 1) {
        if (minimum)
            dequantize(true, true, pass, &slab, 0, span_k, NULL);
        else
            dequantize(false, true, pass, &slab, 0, span_k, NULL);
        return;
    }
    for (size_t first = 0; first < span_k; first += FP32_DEPTH) {
        size_t end = smaller(first + FP32_DEPTH, span_k);
        FloatSlab weights;
        if (minimum)
            dequantize(true, false, pass, &slab, first, end, weights);
        else
            dequantize(false, false, pass, &slab, first, end, weights);
        size_t row = run_fp32_tiles(FP32_ROWS, pass, weights, first, end, 0);
        UNROLLED(halving, 3)
            if (4 >> halving < FP32_ROWS)
                row = run_fp32_tiles(4 >> halving, pass, weights, first, end, row);
    }
}

static void fp32_kernel(const Task *task) {
    run_passes(task, FP32_VECTORS, 0, fp32_pass);
}

#define FP32_KERNEL(needs)                                                                         \
    {                                                                                              \
        .name = "fp32", .compute = LOWGEMM_COMPUTE_FP32, .features = needs,                        \
        .tile_rows = FP32_ROWS, .tile_columns = FP32_VECTORS * LANES, .task_columns = 64,          \
        .run = fp32_kernel                                                                         \
    }

#endif
