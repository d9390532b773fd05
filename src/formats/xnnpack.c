/* XNNPACK's qb4w, qc4w and qc8w, as groups. */
#include "base/structs.h"
#include "formats/source.h"

lowgemm_status lowgemm_read_xnnpack(const lowgemm_xnnpack *given, bool tensors, Source *source) {
    lowgemm_xnnpack t;
    TRY(READ_STRUCT("source", given, &t));
    TRY(lowgemm_check_shape(t.n, t.k));
    const size_t k = t.k, bits = t.bits ? t.bits : 4, group = t.block_size ? t.block_size : k;
    if (bits != 4 && bits != 8)
        return FAIL(LOWGEMM_UNSUPPORTED, "bits: expected 4 or 8, got %zu", bits);
    const size_t centre = (size_t)1 << (bits - 1), row_bytes = divide_up(k * bits, 8);
    if (t.zero_point != 0 && t.zero_point != centre)
        return FAIL(LOWGEMM_UNSUPPORTED, "zero_point: expected 0 or %zu, got %zu", centre,
                    t.zero_point);
    if (group != k && (group % 32 || k % group))
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "block_size: expected a multiple of 32 that divides k = %zu, got %zu", k,
                    group);
    const lowgemm_groups groups = {.struct_size = sizeof groups,
                                   .n = t.n,
                                   .k = k,
                                   .bits = bits,
                                   .group_size = group,
                                   .codes = {t.codes, t.codes_bytes, row_bytes * 8 / bits, 1},
                                   .scales = {t.scales, t.scales_bytes, k / group, 1},
                                   .scale_type = t.scale_type,
                                   .is_signed = t.zero_point == 0};
    TRY(lowgemm_read_groups(&groups, false, source));
    size_t block = SPAN; /* only here may it be other than a power of two */
    while (group != k && group % block) block -= 32;
    source->groups.block_size = block;
    source->contents.encoding.block = (int)block;
    if (!tensors) return LOWGEMM_OK;
    TRY(lowgemm_check_buffer("codes", t.codes, t.codes_bytes, (uint64_t)t.n * row_bytes));
    return lowgemm_check_buffer("scales", t.scales, t.scales_bytes,
                                (uint64_t)t.n * (k / group) * size_of_type(t.scale_type));
}
