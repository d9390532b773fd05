/* The tensors of ONNX Runtime's MatMulNBits, as groups. */
#include "base/structs.h"
#include "formats/source.h"

#include <stdlib.h>

lowgemm_status lowgemm_nbits_encoding(size_t bits, size_t block_size, Encoding *encoding) {
    if (bits == 0) bits = 4;
    if (block_size == 0) block_size = 32;
    if (bits != 2 && bits != 4 && bits != 8)
        return FAIL(LOWGEMM_UNSUPPORTED, "bits: expected 2, 4 or 8, got %zu", bits);
    if (block_size < 16 || block_size > SPAN || (block_size & (block_size - 1)))
        return FAIL(LOWGEMM_UNSUPPORTED, "block_size: expected 16, 32, 64, 128 or 256, got %zu",
                    block_size);
    *encoding = (Encoding){.bits = (int)bits,
                           .scaling = ZERO_POINT,
                           .block = (int)block_size,
                           .scales = STORED_F32,
                           .constant_offset = 1 << (bits - 1)};
    return LOWGEMM_OK;
}

/* Sorts the k by their block, keeping their order within it. `filled` has room for every block. */
static lowgemm_status order_by_block(const void *g_idx, size_t k, size_t block, uint32_t *order,
                                     uint32_t *filled) {
    size_t blocks = divide_up(k, block);
    memset(filled, 0, blocks * sizeof *filled);
    for (size_t i = 0; i < k; i++) {
        size_t group = load_raw(g_idx, i, sizeof(int32_t));
        if (group >= blocks)
            return FAIL(LOWGEMM_INVALID, "g_idx[%zu]: expected 0 to %zu, got %d", i, blocks - 1,
                        (int)(int32_t)group);
        size_t size = smaller(block, k - group * block);
        if (filled[group] == size)
            return FAIL(
                LOWGEMM_UNSUPPORTED,
                "g_idx: every group must have its block's size, but group %zu has more than %zu",
                group, size);
        order[group * block + filled[group]++] = (uint32_t)i;
    }
    return LOWGEMM_OK;
}

static lowgemm_status read_order(const void *g_idx, Source *source) {
    const size_t k = source->contents.k, block = (size_t)source->contents.encoding.block;
    uint32_t *order = malloc((k + divide_up(k, block)) * sizeof *order);
    if (!order) return FAIL(LOWGEMM_NO_MEMORY, "g_idx: no memory to sort %zu entries", k);
    const lowgemm_status status = order_by_block(g_idx, k, block, order, order + k);
    if (status != LOWGEMM_OK) {
        free(order);
        return status;
    }
    for (size_t i = 0; i < k; i++) source->gathers |= order[i] != i;
    source->order = order;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_read_nbits(const lowgemm_nbits *given, bool tensors, Source *source) {
    lowgemm_nbits t;
    Encoding plain;
    TRY(READ_STRUCT("source", given, &t));
    TRY(lowgemm_check_shape(t.n, t.k));
    TRY(lowgemm_nbits_encoding(t.bits, t.block_size, &plain));
    const size_t bits = (size_t)plain.bits, block = (size_t)plain.block,
                 blocks = divide_up(t.k, block);
    const size_t zeros = t.zero_point_type == LOWGEMM_PACKED ? round_up(blocks, 8 / bits) : blocks;
    const lowgemm_groups groups = {.struct_size = sizeof groups,
                                   .n = t.n,
                                   .k = t.k,
                                   .bits = bits,
                                   .group_size = block,
                                   .block_size = block,
                                   .codes = {t.codes, t.codes_bytes, blocks * block, 1},
                                   .scales = {t.scales, t.scales_bytes, blocks, 1},
                                   .zero_points = {t.zero_points, t.zero_points_bytes, zeros, 1},
                                   .scale_type = t.scale_type,
                                   .zero_point_type = t.zero_point_type};
    TRY(lowgemm_read_groups(&groups, false, source));
    source->contents.has_order = t.g_idx || t.g_idx_bytes;
    if (!tensors) return LOWGEMM_OK;

    const NbitsRow row = nbits_row(&source->contents.encoding, t.k);
    const uint64_t n = t.n;
    TRY(lowgemm_check_buffer("codes", t.codes, t.codes_bytes, n * row.codes));
    TRY(lowgemm_check_buffer("scales", t.scales, t.scales_bytes, n * row.scales));
    TRY(lowgemm_check_buffer("zero_points", t.zero_points, t.zero_points_bytes,
                             n * row.zero_points));
    if (!source->contents.has_order) return LOWGEMM_OK;
    TRY(lowgemm_check_buffer("g_idx", t.g_idx, t.g_idx_bytes, t.k * sizeof(int32_t)));
    return t.g_idx ? read_order(t.g_idx, source) : LOWGEMM_OK;
}
