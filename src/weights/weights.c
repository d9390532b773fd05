/* What can be asked of weights. */
#include "weights/weights.h"

#include "base/errors.h"
#include "base/float_state.h"
#include "base/structs.h"
#include "kernels/codebooks.h"

#include <stdlib.h>

lowgemm_status lowgemm_make_handle(const lowgemm_weights *own, lowgemm_weights **weights) {
    lowgemm_weights *handle = malloc(sizeof *handle);
    if (!handle) return FAIL(LOWGEMM_NO_MEMORY, "weights: no memory for %zu bytes", sizeof *own);
    *handle = *own;
    *weights = handle;
    return LOWGEMM_OK;
}

void lowgemm_free(lowgemm_weights *weights) {
    if (weights) lowgemm_release(weights->owned);
    free(weights);
}

const char *lowgemm_class_of(const lowgemm_weights *weights) {
    return is_float(weights) ? "float" : lowgemm_class_name(weights->layout.class_id);
}

const Kernel *lowgemm_kernel_for(const lowgemm_weights *weights, lowgemm_compute compute,
                                 size_t rows) {
    if (!is_float(weights))
        return lowgemm_find_kernel(weights->tier, weights->layout.class_id, compute, rows);
    if (compute && compute != LOWGEMM_COMPUTE_FP32) return NULL;
    const lowgemm_type type = weights->layout.float_type;
    return weights->tier->kernels->floats(type, type == LOWGEMM_BF16 && !compute, rows);
}

lowgemm_status lowgemm_describe(const lowgemm_weights *weights, lowgemm_info *info) {
    TRY(check_pointer("weights", weights));
    const Encoding *encoding = &weights->layout.encoding;
    const Codebook *book = encoding->codebook;
    lowgemm_info own = {.n = weights->layout.n,
                        .k = weights->layout.k,
                        .bits = (size_t)(book ? nominal_bits(book) : encoding->bits),
                        .block_size = is_float(weights) ? 1 : (size_t)encoding->block,
                        .bytes = weights->bytes,
                        .input_key = weights->input_key};
    if (weights->ggml_type) {
        own.ggml_type = lowgemm_ggml_name(weights->ggml_type);
        own.ggml_row_bytes = bytes_of(weights->ggml_type, own.k);
    }
    return WRITE_STRUCT("info", info, &own);
}

static void dequantize_column(const lowgemm_weights *weights, size_t column, float *values) {
    const Layout *layout = &weights->layout;
    if (is_float(weights)) {
        lowgemm_to_floats(layout->float_type, weights->packed + column * layout->row_bytes,
                          layout->k, values);
        return;
    }
    for (size_t span = 0; span < layout->spans; span++) {
        size_t first = span * layout->full.k, count = real_k_of_span(layout, span);
        Decoded unpacked;
        float in_packed_order[SPAN];
        lowgemm_read_span(layout, weights->packed, column, span, &unpacked);
        lowgemm_dequantize_span(layout, &unpacked, count, in_packed_order);
        if (weights->order)
            for (size_t i = 0; i < count; i++)
                values[weights->order[first + i]] = in_packed_order[i];
        else
            memcpy(values + first, in_packed_order, count * sizeof *values);
    }
}

lowgemm_status lowgemm_check_rows(const lowgemm_weights *weights, size_t first, size_t rows) {
    TRY(check_pointer("weights", weights));
    const size_t n = weights->layout.n;
    if (first > n || rows > n - first)
        return FAIL(LOWGEMM_INVALID, "first, rows: expected rows below %zu, got %zu from %zu on", n,
                    rows, first);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_dequantize_rows(const lowgemm_weights *weights, size_t first, size_t rows,
                                       float *values, size_t values_bytes) {
    TRY(lowgemm_check_rows(weights, first, rows));
    const size_t k = weights->layout.k;
    TRY(lowgemm_check_buffer("values", values, values_bytes, (uint64_t)rows * k * sizeof *values));
    FloatState caller = enter_default_float_state();
    for (size_t row = 0; row < rows; row++)
        dequantize_column(weights, first + row, values + row * k);
    restore_float_state(caller);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_dequantize(const lowgemm_weights *weights, float *values,
                                  size_t values_bytes) {
    TRY(check_pointer("weights", weights));
    return lowgemm_dequantize_rows(weights, 0, weights->layout.n, values, values_bytes);
}
