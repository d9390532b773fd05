/* A product's prepared rows: where they lie, and writing them.
 *
 *     the spans | padding | int8_row's ranges
 */
#include "product/prepared.h"

/* The last tile reads past the last row: into the next span's rows, or after the last into this. */
enum { PADDING_BYTES = (ROW_STEP - 1) * sizeof(Int8Span) };
_Static_assert(PADDING_BYTES >= sizeof(FloatSpan), "fp32 reads one row too many");

static size_t row_stride(const Product *product) {
    return terms_of(product->compute) * prepared_span_bytes(product->compute);
}

static size_t padding_at(const Product *product) {
    return product->weights->layout.spans * span_stride(product);
}

RowRange *lowgemm_range_of(const Product *product, const uint8_t *prepared, size_t row) {
    if (product->compute != LOWGEMM_COMPUTE_INT8_ROW) return NULL;
    return (RowRange *)(void *)(prepared + padding_at(product) + PADDING_BYTES) + row;
}

uint64_t lowgemm_prepared_row_bytes(const Product *product) {
    return (uint64_t)product->weights->layout.spans * row_stride(product) +
           (product->compute == LOWGEMM_COMPUTE_INT8_ROW ? sizeof(RowRange) : 0);
}

uint64_t lowgemm_prepared_bytes(const Product *product) {
    return product->rows * lowgemm_prepared_row_bytes(product) + PADDING_BYTES;
}

/* Nothing is made of the padding, but stray subnormals in it would be slow. */
static uint8_t *start_row(const PreparedRow *to) {
    if (to->row == 0 && prepared_rows(&to->product) > 2)
        memset(to->prepared + padding_at(&to->product), 0, PADDING_BYTES);
    return to->prepared + to->row * row_stride(&to->product);
}

void lowgemm_prepare_row(const PreparedRow *to, const lowgemm_input *x, size_t x_row,
                         bool arranged) {
    const Product *product = &to->product;
    const lowgemm_weights *weights = product->weights;
    const RowJob job = {.layout = &weights->layout,
                        .order = weights->order,
                        .x = x->row_list ? x->row_list[x_row]
                                         : (const uint8_t *)x->data +
                                               x_row * x->stride * size_of_type(x->type),
                        .type = x->type,
                        .compute = product->compute,
                        .arrange = arranged ? product->kernel->arrange : NULL,
                        .prepared = start_row(to),
                        .span_stride = span_stride(product),
                        .range = lowgemm_range_of(product, to->prepared, to->row)};
    if (job.range && x->type == LOWGEMM_I8)
        *job.range = (RowRange){x->row_scales[x_row], (float)x->row_zero_points[x_row]};
    weights->tier->kernels->prepare(&job);
}

void lowgemm_arrange_row(const PreparedRow *to, const PreparedRow *from) {
    const Product *product = &to->product;
    const Layout *layout = &product->weights->layout;
    Arrange *const arrange = product->kernel->arrange;
    const size_t bytes = row_stride(product);
    const uint8_t *source = from->prepared + from->row * bytes;
    uint8_t *target = start_row(to);
    for (size_t span = 0; span < layout->spans; span++) {
        if (to != from) memcpy(target, source, bytes);
        for (size_t term = 0; arrange && term < terms_of(product->compute); term++)
            arrange(target + term * sizeof(Int8Span), (size_t)layout->encoding.block);
        source += span_stride(&from->product);
        target += span_stride(product);
    }
    RowRange *range = lowgemm_range_of(product, to->prepared, to->row);
    if (range) *range = *lowgemm_range_of(&from->product, from->prepared, from->row);
}

void lowgemm_prepare_part(const Product *product, const lowgemm_input *x, size_t first_row,
                          uint8_t *prepared, size_t part, size_t parts) {
    PreparedRow to = {.product = *product, .row = part_start(product->rows, part, parts)};
    to.prepared = prepared;
    const size_t end = part_start(product->rows, part + 1, parts);
    for (; to.row < end; to.row++) lowgemm_prepare_row(&to, x, first_row + to.row, true);
}
