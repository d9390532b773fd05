/* The integer kernel for many rows: each pass is a class's unpacking, then a kind's microkernel. */
#ifndef LOWGEMM_GEMM_H
#define LOWGEMM_GEMM_H

#include "kernels/loops/microkernels.h"
#include "kernels/loops/unpack.h"

/* Each case is a constant, so that microkernels which no class uses are never compiled. */
INLINE Microkernel *microkernel_for(const Class *c, Storage offsets) {
    if (!is_plain(c) || offsets == STORED_CONSTANT)
        return microkernel_of(slab_kind(c, STORED_CONSTANT));
    if (offsets == STORED_PACKED) return microkernel_of(slab_kind(c, STORED_PACKED));
    return microkernel_of(slab_kind(c, STORED_F32));
}

#define DEFINE_UNPACK(name, ...)                                                                   \
    static Microkernel *unpack_##name(const Pass *pass, Slab *slab) {                              \
        unpack(&CLASSES[CLASS_##name], pass, slab);                                                \
        return microkernel_for(&CLASSES[CLASS_##name], pass->layout->encoding.offsets);            \
    }
FOR_EACH_CLASS(DEFINE_UNPACK)

#define UNPACK_ENTRY(name, ...) unpack_##name,
static Microkernel *(*const UNPACK[CLASS_COUNT])(const Pass *,
                                                 Slab *) = {FOR_EACH_CLASS(UNPACK_ENTRY)};

static void gemm_pass(Pass *pass) {
    Slab slab;
    Microkernel *multiply = UNPACK[pass->layout->class_id](pass, &slab);
    multiply(pass, &slab);
}

static void gemm_kernel(const Task *task) {
    const size_t row_bytes = outgrows_l2(task, sizeof(Int8Span)) ? sizeof(Int8Span) : 0;
    run_passes(task, PANEL_VECTORS, row_bytes, gemm_pass);
}

#define GEMM_KERNEL(needs, arranger)                                                               \
    {                                                                                              \
        .name = "gemm", .compute = LOWGEMM_COMPUTE_INT8, .features = needs,                        \
        .tile_rows = TILE_ROWS, .tile_columns = PANEL_VECTORS * LANES, .task_columns = 64,         \
        .arrange = arranger, .run = gemm_kernel                                                    \
    }

#endif
