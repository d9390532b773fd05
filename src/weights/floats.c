/* Float weights, which stay in the caller's memory. */
#include "base/structs.h"
#include "weights/weights.h"

lowgemm_weights lowgemm_float_weights(const Tier *tier, lowgemm_type type, const void *data,
                                      size_t n, size_t k, size_t row_bytes) {
    const size_t size = size_of_type(type);
    /* The block is all that a kernel arranges of a span of x. */
    const Encoding encoding = {.bits = 8 * (int)size,
                               .block = (int)smaller(round_up(k, GROUP), SPAN)};
    return (lowgemm_weights){.layout = {.encoding = encoding,
                                        .n = n,
                                        .k = k,
                                        .spans = divide_up(k, SPAN),
                                        .full.k = SPAN,
                                        .row_bytes = n > 1 ? row_bytes : k * size,
                                        .float_type = type},
                             .tier = tier,
                             .packed = data,
                             .input_key = 2 * (uint64_t)k + (type == LOWGEMM_BF16),
                             .bytes = n * k * size};
}

lowgemm_status lowgemm_borrow(const lowgemm_matrix *source, lowgemm_weights **weights) {
    lowgemm_matrix matrix;
    const Tier *tier;
    TRY(check_pointer("weights", weights));
    TRY(READ_STRUCT("source", source, &matrix));
    if (matrix.bits || matrix.block_size || matrix.asymmetric || matrix.importance)
        return FAIL(
            LOWGEMM_INVALID,
            "bits, block_size, asymmetric, importance: expected 0, since nothing is quantized");
    TRY(lowgemm_check_shape(matrix.n, matrix.k));
    TRY(lowgemm_check_float_type("type", matrix.type));
    TRY(lowgemm_check_matrix_data(&matrix));
    TRY(lowgemm_current_tier(&tier));
    const lowgemm_weights own =
        lowgemm_float_weights(tier, matrix.type, matrix.data, matrix.n, matrix.k,
                              matrix.stride * size_of_type(matrix.type));
    return lowgemm_make_handle(&own, weights);
}
