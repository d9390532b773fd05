/* What both kernels for float weights share: a panel of the weights' rows, one span of it at a
 * time, and the forms of x. kernels/floats.h has the contract.
 *
 * A step is one multiplication for each chain. Prepared for few rows, a span of x is [step][chain],
 * and for many it is [chain][step]. */
#ifndef LOWGEMM_FLOAT_PANEL_H
#define LOWGEMM_FLOAT_PANEL_H

#include "kernels/loops/load_numbers.h"

/* In the last, x stays in pairs of bf16 like the weights, and a step multiplies whole pairs. */
typedef enum { AS_F32, AS_F16, AS_BF16, AS_PAIRS } Reading;

enum { FLOAT_PANEL = LANES == 16 ? 32 : 16, MOST_STEPS = SPAN / CHAINS };

INLINE int steps_of_group(Reading reading) {
    return GROUP / CHAINS / (reading == AS_PAIRS ? 2 : 1);
}

INLINE size_t bytes_of_group(Reading reading) {
    return GROUP * (reading == AS_F32 ? sizeof(float) : sizeof(uint16_t));
}

INLINE size_t chain_bytes(Reading reading) {
    return reading == AS_F16 ? sizeof(uint16_t) : sizeof(float);
}

/* Where in a group a step's numbers start. Two steps share their pairs of bf16. */
INLINE size_t step_at(Reading reading, int step) {
    return (size_t)(reading == AS_BF16 ? step / 2 : step) * CHAINS * chain_bytes(reading);
}

INLINE vfloat number_of_step(Reading reading, vint words, int step) {
    return (vfloat)(reading != AS_BF16 ? words : step % 2 ? words << 16 : words & 0xffff0000);
}

INLINE vfloat add_step_of(Reading reading, vfloat total, vfloat x, vfloat weights) {
#ifdef MULTIPLIES_BF16
    if (reading == AS_PAIRS) return add_bf16_pairs(total, x, weights);
#endif
    (void)reading;
    return add_product(total, x, weights);
}

/* ---- The weights ---- */

/* Whole groups, which start at `at` plus each column's offset. */
typedef struct {
    const uint8_t *at;
    const size_t *offsets;
    size_t first_group, groups;
} Stretch;

/* A row's last group is read from a padded copy. Beyond the last column, that one is read again. */
typedef struct {
    Stretch stretches[2];
    size_t offsets[FLOAT_PANEL], tail_offsets[FLOAT_PANEL];
    _Alignas(LINE) uint8_t tails[FLOAT_PANEL][GROUP * sizeof(float)];
} FloatPanel;

INLINE void find_columns(const Task *task, size_t first, int count, FloatPanel *panel) {
    const size_t last = task->columns - 1, row_bytes = task->layout->row_bytes;
    for (size_t c = 0; c < (size_t)count; c++)
        panel->offsets[c] = smaller(first + c, last) * row_bytes;
}

APART void copy_tails(const uint8_t *at, size_t bytes, int columns, FloatPanel *panel) {
    for (size_t c = 0; c < (size_t)columns; c++) {
        panel->tail_offsets[c] = c * sizeof *panel->tails;
        memset(panel->tails[c], 0, sizeof *panel->tails);
        memcpy(panel->tails[c], at + panel->offsets[c], bytes);
    }
}

/* Returns the span's groups. */
INLINE size_t find_span(Reading reading, const Task *task, size_t span, int columns,
                        FloatPanel *panel) {
    const size_t size = bytes_of_group(reading) / GROUP;
    const size_t k = real_k_of_span(task->layout, span), rest = k % GROUP;
    const uint8_t *at = task->packed + span * SPAN * size;
    panel->stretches[0] = (Stretch){at, panel->offsets, 0, k / GROUP};
    panel->stretches[1] =
        (Stretch){(const uint8_t *)panel->tails, panel->tail_offsets, k / GROUP, rest != 0};
    if (rest) copy_tails(at + (k - rest) * size, rest * size, columns, panel);
    return divide_up(k, GROUP);
}

/* ---- Arranging the first `k` of a span of x ---- */

INLINE void round_to_bf16(float *x, size_t k) {
    for (size_t i = 0; i < k; i += LANES) store_int(x + i, bf16_of(load_float(x + i)) << 16);
}

INLINE void pack_pairs(float *x, size_t k) {
    for (size_t i = 0; i < k; i += 2 * LANES) {
        const vint a = bf16_of(load_float(x + i)), b = bf16_of(load_float(x + i + LANES));
        store_int(x + i / 2, alternate_lanes(a, b, 0) | alternate_lanes(a, b, 1) << 16);
    }
}

/* Of every sixteen, the odd ones come first. */
INLINE void part_pairs(float *x, size_t k) {
    enum { VECTORS = 2 * CHAINS / LANES };
    for (size_t i = 0; i < k; i += 2 * CHAINS) {
        vint v[VECTORS];
        UNROLLED(j, VECTORS) v[j] = load_int(x + i + j * LANES);
#if LANES == 16
        store_int(x + i, choose((vsigned){-1, -1, -1, -1, -1, -1, -1, -1},
                                alternate_lanes(*v, *v, 1), alternate_lanes(*v, *v, 0)));
#else
        UNROLLED(j, VECTORS)
            store_int(x + i + j * LANES,
                      alternate_lanes(v[2 * j % VECTORS], v[2 * j % VECTORS + 1], j < VECTORS / 2));
#endif
    }
}

#define EIGHTS_FROM(i) 32 * (i), 32 * (i) + 32, 32 * (i) + 64, 32 * (i) + 96

/* From [step][chain] to [chain][MOST_STEPS]. */
INLINE void gather_chains(float *x, size_t steps) {
    static const size_t STEP_OFFSETS[] = {EIGHTS_FROM(0), EIGHTS_FROM(4), EIGHTS_FROM(8),
                                          EIGHTS_FROM(12)};
    vint chains[CHAINS][MOST_STEPS / LANES];
    const size_t vectors = divide_up(steps, LANES);
    for (size_t v = 0; v < vectors; v++)
        UNROLLED(half, 2) {
            vint four[4];
            transpose_lanes((const uint8_t *)(x + v * LANES * CHAINS + 4 * half), STEP_OFFSETS,
                            four);
            UNROLLED(i, 4) chains[4 * half + i][v] = four[i];
        }
    for (size_t v = 0; v < vectors; v++)
        UNROLLED(chain, CHAINS) store_int(x + chain * MOST_STEPS + v * LANES, chains[chain][v]);
}

INLINE void arrange_floats(Reading reading, bool rounds, bool for_many, float *x, size_t k) {
    if (reading == AS_PAIRS) pack_pairs(x, k);
    if (reading == AS_BF16 && rounds) round_to_bf16(x, k);
    if (reading == AS_BF16) part_pairs(x, k);
    if (for_many) gather_chains(x, k / GROUP * (size_t)steps_of_group(reading));
}

#endif
