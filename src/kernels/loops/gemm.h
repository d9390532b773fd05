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

/* A codebook's values take 7 bits, which leaves int16 runs of only 4 k. Centred runs of 16 fit too,
 * unless some activations are all about as large as their largest. */
INLINE bool fits_centred_runs(const Class *c, const Pass *pass) {
    if (!has_codebook(c) ||
        slab_kind(&CLASSES[CLASS_bits6_sub16], STORED_CONSTANT).correction != CENTRED)
        return false;
    const Int8Span *x = pass->prepared;
    const uint32_t most = INT16_MAX / (uint32_t)pass->layout->encoding.codebook->largest_value;
    if (most >= 8 * 128) return true;
    for (size_t row = 0; row < pass->rows; row++)
        if (x[row].reach_of_words > most) return false;
    return true;
}

INLINE Microkernel *unpack_class(const Class *c, const Pass *pass, Slab *slab) {
    if (fits_centred_runs(c, pass)) {
        const Kind centred = {RUNS, SPAN, 16, 16, CENTRED, false};
        unpack(c, centred, pass, slab);
        return microkernel_of(centred);
    }
    const Storage offsets = span_info(c, pass->layout, pass->span).offsets;
    unpack(c, slab_kind(c, offsets), pass, slab);
    return microkernel_for(c, offsets);
}

#define DEFINE_UNPACK(name, ...)                                                                   \
    static Microkernel *unpack_##name(const Pass *pass, Slab *slab) {                              \
        return unpack_class(&CLASSES[CLASS_##name], pass, slab);                                   \
    }
FOR_EACH_CLASS(DEFINE_UNPACK)

#define UNPACK_ENTRY(name, ...) unpack_##name,
static Microkernel *(*const UNPACK[CLASS_COUNT])(const Pass *,
                                                 Slab *) = {FOR_EACH_CLASS(UNPACK_ENTRY)};

static void gemm_pass(Pass *pass) {
    Slab slabs[MOST_SLABS];
    Microkernel *multiply = UNPACK[pass->layout->class_id](pass, slabs);
    if (MOST_SLABS == 2 && pass->vectors > PANEL_VECTORS) {
        memcpy(pass->weights, pass->weights + PANEL_VECTORS, sizeof pass->weights / 2);
        UNPACK[pass->layout->class_id](pass, &slabs[MOST_SLABS - 1]);
    }
    multiply(pass, slabs);
}

static void gemm_kernel(const Task *task) {
    const size_t row_bytes = outgrows_l2(task, sizeof(Int8Span)) ? sizeof(Int8Span) : 0;
    const bool crossed = is_crossed(slab_kind(&CLASSES[task->layout->class_id], STORED_CONSTANT));
    run_passes(task, crossed ? MOST_SLABS * PANEL_VECTORS : PANEL_VECTORS, row_bytes, gemm_pass);
}

#define GEMM_KERNEL(needs, arranger)                                                               \
    {                                                                                              \
        .name = "gemm", .compute = LOWGEMM_COMPUTE_INT8, .features = needs,                        \
        .tile_rows = TILE_ROWS, .tile_columns = PANEL_VECTORS * LANES, .task_columns = 64,         \
        .arrange = arranger, .run = gemm_kernel                                                    \
    }

#endif
