/* A tier's kernels for float weights, and the choice among them. */
#ifndef LOWGEMM_FLOAT_KERNELS_H
#define LOWGEMM_FLOAT_KERNELS_H

#include "base/float_state.h"
#include "kernels/loops/float_few.h"
#include "kernels/loops/float_many.h"

/* More rows repay a slab. */
enum { MOST_DOT_ROWS = 12 };
enum { CHAIN_COLUMNS = 32 }; /* of a task */

#define DEFINE_LOOPS(type, reading)                                                                \
    APART void few_##type(const Task *task) {                                                      \
        multiply_few(reading, task);                                                               \
    }                                                                                              \
    APART void many_##type(const Task *task) {                                                     \
        multiply_many(reading, task);                                                              \
    }

#define DEFINE_KERNEL(kernel, loop, reading, rounds, for_many)                                     \
    static void arrange_##kernel(void *x, size_t k) {                                              \
        arrange_floats(reading, rounds, for_many, x, k);                                           \
    }                                                                                              \
    static void run_##kernel(const Task *task) {                                                   \
        if (rounds) flush_subnormals(true);                                                        \
        loop(task);                                                                                \
        if (rounds) flush_subnormals(false);                                                       \
    }

/* For few rows, then for many. */
#define DEFINE_KERNELS(form, type, reading, rounds)                                                \
    DEFINE_KERNEL(few_##form, few_##type, reading, rounds, false)                                  \
    DEFINE_KERNEL(many_##form, many_##type, reading, rounds, true)                                 \
    static const Kernel form##_kernels[] = {                                                       \
        {"dots", LOWGEMM_COMPUTE_FP32, 0, MOST_DOT_ROWS, DOT_ROWS, STRIP, 0, arrange_few_##form,   \
         run_few_##form},                                                                          \
        {"chains", LOWGEMM_COMPUTE_FP32, 0, 0, CHAIN_ROWS, FLOAT_PANEL, CHAIN_COLUMNS,             \
         arrange_many_##form, run_many_##form}};

DEFINE_LOOPS(f32, AS_F32)
DEFINE_LOOPS(f16, AS_F16)
DEFINE_LOOPS(bf16, AS_BF16)
DEFINE_KERNELS(f32, f32, AS_F32, false)
DEFINE_KERNELS(f16, f16, AS_F16, false)
DEFINE_KERNELS(bf16, bf16, AS_BF16, false)
DEFINE_KERNELS(rounding, bf16, AS_BF16, true)
#ifdef MULTIPLIES_BF16
DEFINE_LOOPS(pairs, AS_PAIRS)
DEFINE_KERNELS(pairs, pairs, AS_PAIRS, true)
#endif

static const Kernel *float_kernel(lowgemm_type type, bool rounds, size_t rows) {
    const bool many = rows > MOST_DOT_ROWS;
#ifdef MULTIPLIES_BF16
    if (rounds && lowgemm_has_bf16()) return &pairs_kernels[many];
#endif
    return &(rounds                 ? rounding_kernels
             : type == LOWGEMM_BF16 ? bf16_kernels
             : type == LOWGEMM_F16  ? f16_kernels
                                    : f32_kernels)[many];
}

#endif
