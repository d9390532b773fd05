#include "formats/source.h"

#include "base/structs.h"

lowgemm_status lowgemm_read_source(const lowgemm_source *given, bool tensors, Source *source) {
    lowgemm_source any;
    TRY(READ_STRUCT("source", given, &any));
    const int count = !!any.nbits + !!any.xnnpack + !!any.matrix + !!any.ggml + !!any.groups;
    if (count != 1)
        return FAIL(LOWGEMM_INVALID,
                    "source: expected one of nbits, xnnpack, matrix, ggml and groups, got %d",
                    count);
    *source = (Source){0};
    if (any.nbits) return lowgemm_read_nbits(any.nbits, tensors, source);
    if (any.xnnpack) return lowgemm_read_xnnpack(any.xnnpack, tensors, source);
    if (any.matrix) return lowgemm_read_matrix(any.matrix, tensors, source);
    if (any.groups) return lowgemm_read_groups(any.groups, tensors, source);
    return lowgemm_read_ggml(any.ggml, tensors, source);
}
