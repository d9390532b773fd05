/* The public ways to pack, each of which is a request to one format. */
#include "pack.h"
#include "structs.h"

lowgemm_status lowgemm_from_nbits(const lowgemm_nbits *source, lowgemm_weights **weights) {
    return lowgemm_read_nbits(source, new_weights(weights));
}

lowgemm_status lowgemm_from_xnnpack(const lowgemm_xnnpack *source, lowgemm_weights **weights) {
    return lowgemm_read_xnnpack(source, new_weights(weights));
}

lowgemm_status lowgemm_quantize(const lowgemm_matrix *source, lowgemm_weights **weights) {
    return lowgemm_read_matrix(source, new_weights(weights));
}

lowgemm_status lowgemm_from_ggml(const char *type, const void *data, size_t data_bytes, size_t n,
                                 size_t k, lowgemm_weights **weights) {
    const lowgemm_ggml source = {sizeof source, n, k, type, data, data_bytes};
    return lowgemm_read_ggml(&source, new_weights(weights));
}

static lowgemm_status read_any(const lowgemm_source *given, Request request) {
    lowgemm_source source;
    TRY(READ_STRUCT("source", given, &source));
    const int count = !!source.nbits + !!source.xnnpack + !!source.matrix + !!source.ggml;
    if (count != 1)
        return FAIL(LOWGEMM_INVALID,
                    "source: expected one of nbits, xnnpack, matrix and ggml, got %d", count);
    if (source.nbits) return lowgemm_read_nbits(source.nbits, request);
    if (source.xnnpack) return lowgemm_read_xnnpack(source.xnnpack, request);
    if (source.matrix) return lowgemm_read_matrix(source.matrix, request);
    return lowgemm_read_ggml(source.ggml, request);
}

lowgemm_status lowgemm_packed_bytes(const lowgemm_source *source, size_t *bytes) {
    TRY(check_pointer("bytes", bytes));
    return read_any(source, (Request){.job = MEASURE, .bytes = bytes});
}

lowgemm_status lowgemm_pack(const lowgemm_source *source, void *memory, size_t memory_bytes,
                            size_t part, size_t parts) {
    TRY(check_part(part, parts));
    return read_any(source, (Request){.job = PACK_PART,
                                      .block = memory,
                                      .block_bytes = memory_bytes,
                                      .part = part,
                                      .parts = parts});
}
