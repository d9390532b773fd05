/* The fp32 kernel. A slab's bytes become exactly the weights that dequantize() gives: in registers
 * for one row, and FP32_DEPTH k at a time in the L1 cache for more. */
#ifndef LOWGEMM_FP32_H
#define LOWGEMM_FP32_H

#include "kernels/loops/slab.h"

INLINE void unpack_slabs(const Class *c, const Pass *pass, Slab *slabs) {
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    for (int v = 0; v < FP32_VECTORS; v++) {
        const Packed w = pass->weights[v];
        unpack_numbers(c, &info, w, &slabs[v]);
        for (size_t chunk = 0; chunk < info.shape.k / 32; chunk++) {
            vint values[8];
            UNROLLED(quad, 8) values[quad] = packed_values(c, &info, w, chunk, quad);
            UNROLLED(quad, 8) (slabs[v].values + 8 * chunk)[quad] = values[quad];
        }
    }
}

#define DEFINE_UNPACK(name, ...)                                                                   \
    static void unpack_##name(const Pass *pass, Slab *slabs) {                                     \
        unpack_slabs(&CLASSES[CLASS_##name], pass, slabs);                                         \
    }
FOR_EACH_CLASS(DEFINE_UNPACK)

#define UNPACK_ENTRY(name, ...) unpack_##name,
static void (*const UNPACK[CLASS_COUNT])(const Pass *, Slab *) = {FOR_EACH_CLASS(UNPACK_ENTRY)};

/* Sixteen k of one vector. With a minimum, value * scale is exact, so fusing changes nothing. */
typedef struct {
    vfloat scale, offset;
} Affine;

INLINE Affine affine_at(const Class *c, uint32_t block, const Slab *slab, uint32_t k) {
    if (!c->sub_block) return (Affine){slab->scales[k / block], slab->offsets[k / block]};
    uint32_t sub = c->sub_block == 16 ? k / 16 : k / 32;
    return (Affine){slab->scales[0] * to_float(slab->sub_scales[sub]),
                    c->scaling == SUB_MINIMUM ? -(slab->offsets[0] * slab->sides[sub])
                                              : slab->offsets[0]};
}

INLINE vfloat weight_of(bool minimum, vint values, int byte, Affine affine) {
    vfloat value = to_float(byte_of_lanes(values, byte));
    return minimum ? multiply_add(value, affine.scale, affine.offset)
                   : (value - affine.offset) * affine.scale;
}

typedef vfloat FloatSlab[FP32_DEPTH][FP32_VECTORS];

/* Dequantizes k in [first, end) into `weights`, or with `one_row` multiplies them at once. */
INLINE void dequantize(bool minimum, bool one_row, Pass *pass, const Slab *slabs, size_t first,
                       size_t end, FloatSlab weights) {
    const Class c = CLASSES[pass->layout->class_id];
    const uint32_t block = (uint32_t)pass->layout->encoding.block;
    const float *x = ((const FloatSpan *)pass->prepared)->values;
    const Shape shape = {1, FP32_VECTORS};
    FloatTile totals;
    if (one_row) load_totals(shape, pass->vectors, pass->totals, 0, totals);
    for (size_t group = first; group < end; group += 16) {
        Affine affine[FP32_VECTORS];
        UNROLLED(v, FP32_VECTORS) affine[v] = affine_at(&c, block, &slabs[v], (uint32_t)group);
        look_ahead(&pass->ahead, FP32_VECTORS, 5);
        UNROLLED(quad, 4) {
            vint values[FP32_VECTORS];
            UNROLLED(v, FP32_VECTORS) values[v] = slabs[v].values[group / 4 + (size_t)quad];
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

/* AVX-512 can broadcast within the multiply-add, which spares an instruction and costs a load. A
 * quarter of the rows balances the two. */
INLINE vfloat add_row_product(vfloat total, int row, const float *x, vfloat weight) {
#ifdef BROADCASTS_OPERANDS
    if (row % 4 == 0) return add_broadcast_product(total, x, weight);
#endif
    (void)row;
    return add_product(total, splat(*x), weight);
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
    Slab slabs[FP32_VECTORS];
    UNPACK[pass->layout->class_id](pass, slabs);

    if (pass->rows == 1) {
        if (minimum)
            dequantize(true, true, pass, slabs, 0, span_k, NULL);
        else
            dequantize(false, true, pass, slabs, 0, span_k, NULL);
        return;
    }
    for (size_t first = 0; first < span_k; first += FP32_DEPTH) {
        size_t end = smaller(first + FP32_DEPTH, span_k);
        FloatSlab weights;
        if (minimum)
            dequantize(true, false, pass, slabs, first, end, weights);
        else
            dequantize(false, false, pass, slabs, first, end, weights);
        size_t row = run_fp32_tiles(FP32_ROWS, pass, weights, first, end, 0);
        UNROLLED(halving, 3)
            if (4 >> halving < FP32_ROWS)
                row = run_fp32_tiles(4 >> halving, pass, weights, first, end, row);
    }
}

static void fp32_kernel(const Task *task) {
    run_passes(task, FP32_VECTORS, 0, fp32_pass);
}

#endif
