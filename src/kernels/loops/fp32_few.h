/* fp32 for a few rows and plain codes of 4 or 8 bits, which are read in place. One mask turns a
 * code into a float, in which its lowest bit counts 1:
 *
 *     | sixteen ones | two bytes of codes |  &  | exponent | the code's bits |  =  2^e + code
 *
 * Taking 2^e + the zero point from that is exact, so the weights are those of dequantize(). */
#ifndef LOWGEMM_FP32_FEW_H
#define LOWGEMM_FP32_FEW_H

#include "kernels/loops/passes.h"

enum { FEW_FP32_ROWS = FUSED ? 4 : 0, LEAD = 1024 };

INLINE bool reads_in_place(const Task *task) {
    const Class *c = &CLASSES[task->layout->class_id];
    return task->rows < FEW_FP32_ROWS + 1 && is_plain(c) && c->bits >= 4 &&
           task->layout->encoding.offsets <= STORED_PACKED;
}

/* The float in which that bit counts 1. */
INLINE uint32_t exponent_for(int bit) {
    return (uint32_t)(127 + 23 - bit) << 23;
}

/* A block's numbers. Each code in a half of a lane has its own zero, from the lowest bits up. */
typedef struct {
    vfloat scales[MAX_TILE_VECTORS], zeros[4][MAX_TILE_VECTORS];
} MaskedBlock;

INLINE void find_zeros(const Class *c, const SpanInfo *info, const Packed *w, int vectors,
                       size_t block, MaskedBlock *numbers) {
    UNROLLED(v, vectors) {
        const vfloat offset = info->offsets == STORED_CONSTANT
                                  ? info->constant_offset
                                  : to_float(packed_zero_point(c, info, w[v], block));
        UNROLLED(i, 16 / c->bits)
            numbers->zeros[i][v] = offset + float_from_bits(exponent_for(i * c->bits));
    }
}

/* The 32 / bits k that lie `at` bytes into each vector's span. */
INLINE void add_line(int bits, Shape shape, const Packed *w, size_t at, const FloatSpan *x,
                     size_t k, const MaskedBlock *numbers, FloatTile totals) {
    UNROLLED(pair, 16 / bits) {
        vint halves[MAX_TILE_VECTORS];
        KEEP_MEMORY(numbers);
        UNROLLED(v, shape.vectors) {
            halves[v] = load_int(w[v].span + 4 * w[v].column + at) >> pair % 2 * 16 | 0xffff0000;
            KEEP(halves[v]); /* or each mask becomes two */
        }
        UNROLLED(byte, 2) {
            const int bit = 8 * byte + pair / 2 * bits;
            const uint32_t mask = exponent_for(bit) | ((1U << bits) - 1) << bit;
            vfloat weights[MAX_TILE_VECTORS];
            UNROLLED(v, shape.vectors) {
                weights[v] = (vfloat)(halves[v] & mask) - numbers->zeros[bit / bits][v];
                KEEP(weights[v]);
            }
            UNROLLED(v, shape.vectors) {
                weights[v] *= numbers->scales[v];
                KEEP(weights[v]);
            }
            UNROLLED(r, shape.rows) {
                const Factor factor = load_factor(x[r].values + k + 2 * pair + byte);
                UNROLLED(v, shape.vectors)
                    totals[r][v] = add_scaled(totals[r][v], factor, weights[v]);
            }
        }
    }
}

/* One tile over all of K. Where the strips run out, it reads the last again. */
INLINE void multiply_in_place(const Class *c, Shape shape, const Task *task, size_t first_strip) {
    const Layout *layout = task->layout;
    const int strips = shape.vectors / VECTORS_PER_STRIP;
    const uint8_t *starts[MAX_TILE_VECTORS];
    UNROLLED(i, strips)
        starts[i] = task->packed +
                    span_start(layout, smaller(first_strip + (size_t)i, task->strips - 1), 0);
    SpanInfo info = span_info(c, layout, 0);
    MaskedBlock numbers;
    FloatTile totals;
    TILE(r, v, shape) totals[r][v] = splat(0);
    for (size_t span = 0; span < layout->spans; span++) {
        const FloatSpan *x = (const FloatSpan *)(task->prepared + span * task->span_stride);
        Packed w[MAX_TILE_VECTORS];
        UNROLLED(v, shape.vectors)
            w[v] = (Packed){starts[v / VECTORS_PER_STRIP], (size_t)(v % VECTORS_PER_STRIP) * LANES};
        if (span + 1 == layout->spans) info.shape = layout->last;
        for (size_t block = 0, k = 0, at = info.shape.codes_at; k < info.shape.k; block++) {
            packed_scales(c, &info, w, shape.vectors, block, numbers.scales);
            if (info.offsets != STORED_CONSTANT || span + block == 0)
                find_zeros(c, &info, w, shape.vectors, block, &numbers);
            const size_t end = smaller(k + info.block, info.shape.k);
            ROLLED_FOR(; k < end; k += (size_t)(32 / c->bits), at += LINE) {
                UNROLLED(i, strips) __builtin_prefetch(starts[i] + at + LEAD);
                add_line(c->bits, shape, w, at, x, k, &numbers, totals);
            }
        }
        UNROLLED(i, strips) starts[i] += info.shape.bytes;
    }
    const int valid = (int)smaller(task->strips - first_strip, (size_t)strips) * VECTORS_PER_STRIP;
    store_totals(shape, valid, task->totals + first_strip * STRIP, task->strips * STRIP, totals);
}

/* Each total is one chain of multiply-adds, so the fewest rows need the widest panel. */
INLINE int fp32_panel_for(size_t rows) {
    return rows <= 2 ? MAX_TILE_VECTORS : FP32_VECTORS;
}

/* The classes with long blocks stand for all of their width. */
APART void run_in_place(const Task *task) {
    UNROLLED(less, FEW_FP32_ROWS) {
        const Shape shape = {FEW_FP32_ROWS - less, fp32_panel_for((size_t)(FEW_FP32_ROWS - less))};
        for (size_t strip = 0; strip < task->strips && task->rows == (size_t)shape.rows;
             strip += (size_t)shape.vectors / VECTORS_PER_STRIP)
            if (task->layout->encoding.bits == 4)
                multiply_in_place(&CLASSES[CLASS_bits4_long], shape, task, strip);
            else
                multiply_in_place(&CLASSES[CLASS_bits8_long], shape, task, strip);
    }
}

#endif
