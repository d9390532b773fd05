/* Rows of GGUF blocks, of any type in the list: reading them, and writing them again. */
#include "formats/ggml.h"

#include "errors.h"
#include "pack.h"
#include "structs.h"

#define GGML_TYPE_ROW(name) {#name, &lowgemm_ggml_##name},
static const struct {
    const char *name;
    const GgmlType *type;
} TYPES[] = {FOR_EACH_GGML_TYPE(GGML_TYPE_ROW)};

const char *lowgemm_ggml_type(size_t index) {
    return index < sizeof TYPES / sizeof *TYPES ? TYPES[index].name : NULL;
}

const char *lowgemm_ggml_name(const GgmlType *type) {
    size_t index = 0;
    while (TYPES[index].type != type) index++;
    return TYPES[index].name;
}

GgmlBlockInfo lowgemm_ggml_block(size_t index) {
    const GgmlType *type = TYPES[index].type;
    const size_t scales = type->encoding.offsets == STORED_CONSTANT ? 1 : 2;
    return (GgmlBlockInfo){.weights = weights_per_block(type),
                           .bytes = type->block_bytes,
                           .scale_offset = type->scale_at,
                           .scale_count = type->encoding.scales == STORED_E4M3 ? 0 : scales,
                           .scattered = type->own_scales == 1,
                           .scale_bytes = stored_size(type->encoding.scales)};
}

typedef struct {
    const GgmlType *type;
    const uint8_t *data;
    size_t row_bytes, span_bytes;
} Rows;

static void decode(const void *context, size_t column, size_t first, size_t count, Span *span) {
    const Rows *rows = context;
    const GgmlType type = *rows->type;
    const uint8_t *block = rows->data + column * rows->row_bytes + first / SPAN * rows->span_bytes;
    prefetch_next_strip(block, rows->span_bytes, rows->row_bytes);
    size_t step = weights_per_block(&type), blocks = (uint32_t)count / (uint32_t)step;
    const uint8_t *scales = block + type.scale_at;
    if (type.encoding.scales == STORED_EXPONENT)
        for (size_t b = 0; b < blocks; b++) span->scales[b] = scales[b * type.block_bytes];
    else if (!type.own_scales)
        for (size_t b = 0; b < blocks; b++)
            span->scales[b] = load_raw(scales + b * type.block_bytes, 0, 2);
    for (size_t b = 0; type.encoding.offsets != STORED_CONSTANT && b < blocks; b++)
        span->offsets[b] = load_raw(scales + b * type.block_bytes, 1, 2);
    type.decode(block, blocks, span);
}

lowgemm_status lowgemm_find_ggml_type(const char *name, const GgmlType **type) {
    TRY(check_pointer("type", name));
    for (size_t i = 0; lowgemm_ggml_type(i); i++)
        if (lowgemm_same_name(TYPES[i].name, name)) {
            *type = TYPES[i].type;
            return LOWGEMM_OK;
        }
    lowgemm_set_error("type: %.40s is not supported; the supported types are", name);
    lowgemm_list_in_error(lowgemm_ggml_type);
    return LOWGEMM_UNSUPPORTED;
}

lowgemm_status lowgemm_read_ggml(const lowgemm_ggml *source, Request request) {
    lowgemm_ggml own;
    const GgmlType *type;
    TRY(READ_STRUCT("source", source, &own));
    TRY(lowgemm_find_ggml_type(own.type, &type));
    TRY(lowgemm_check_shape(own.n, own.k));
    if (own.k % weights_per_block(type))
        return FAIL(LOWGEMM_INVALID, "k: expected a multiple of %zu for %s, got %zu",
                    weights_per_block(type), own.type, own.k);
    const Rows rows = {type, own.data, bytes_of(type, own.k), bytes_of(type, SPAN)};
    if (request.job != MEASURE)
        TRY(lowgemm_check_buffer("data", own.data, own.data_bytes,
                                 (uint64_t)own.n * rows.row_bytes));
    const Contents contents = {
        .encoding = type->encoding, .ggml_type = type, .n = own.n, .k = own.k};
    return lowgemm_serve(&(Source){.contents = contents, .decode = decode, .context = &rows},
                         request);
}

/* Into bytes that start out as zeros. */
static void encode(const GgmlType *type, const Span *span, size_t count, uint8_t *block) {
    const size_t step = weights_per_block(type);
    for (size_t b = 0; b * step < count; b++, block += type->block_bytes) {
        if (!type->own_scales)
            store_raw(block + type->scale_at, 0, stored_size(type->encoding.scales),
                      span->scales[b]);
        if (type->encoding.offsets != STORED_CONSTANT)
            store_raw(block + type->scale_at, 1, 2, span->offsets[b]);
        type->encode(span->codes + b * step, span, block);
    }
}

lowgemm_status lowgemm_to_ggml(const lowgemm_weights *weights, size_t first, size_t rows,
                               void *data, size_t data_bytes) {
    TRY(lowgemm_check_rows(weights, first, rows));
    const GgmlType *type = weights->ggml_type;
    const Layout *layout = &weights->layout;
    if (!type) return FAIL(LOWGEMM_UNSUPPORTED, "weights: they were not packed from a GGUF type");
    TRY(lowgemm_check_buffer("data", data, data_bytes, (uint64_t)rows * bytes_of(type, layout->k)));
    uint8_t *block = data;
    for (size_t row = first; row < first + rows; row++)
        for (size_t span = 0; span < layout->spans; span++) {
            const size_t count = real_k_of_span(layout, span), bytes = bytes_of(type, count);
            Span unpacked;
            lowgemm_read_span(layout, weights->packed, row, span, &unpacked);
            encode(type, &unpacked, count, memset(block, 0, bytes));
            block += bytes;
        }
    return LOWGEMM_OK;
}
