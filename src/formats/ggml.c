/* Rows of GGUF blocks, of any type in the list. */
#include "formats/ggml.h"

#include "errors.h"
#include "weights.h"

#define GGML_TYPE_ROW(name) {#name, &lowgemm_ggml_##name},
static const struct {
    const char *name;
    const GgmlType *type;
} TYPES[] = {FOR_EACH_GGML_TYPE(GGML_TYPE_ROW)};

const char *lowgemm_ggml_type(size_t index) {
    return index < sizeof TYPES / sizeof *TYPES ? TYPES[index].name : NULL;
}

static size_t weights_per_block(const GgmlType *type) {
    return (size_t)type->encoding.block << type->encoding.scale_shift;
}

GgmlBlockInfo lowgemm_ggml_block(size_t index) {
    const GgmlType *type = TYPES[index].type;
    return (GgmlBlockInfo){.weights = weights_per_block(type),
                           .bytes = type->block_bytes,
                           .scale_offset = type->scale_at,
                           .scale_count = type->encoding.offsets == STORED_CONSTANT ? 1 : 2,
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
    else
        for (size_t b = 0; b < blocks; b++)
            span->scales[b] = load_raw(scales + b * type.block_bytes, 0, 2);
    for (size_t b = 0; type.encoding.offsets != STORED_CONSTANT && b < blocks; b++)
        span->offsets[b] = load_raw(scales + b * type.block_bytes, 1, 2);
    type.decode(block, blocks, span);
}

static lowgemm_status find_type(const char *name, const GgmlType **type) {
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

lowgemm_status lowgemm_from_ggml(const char *type, const void *data, size_t data_bytes, size_t n,
                                 size_t k, lowgemm_weights **weights) {
    Rows rows = {.data = data};
    TRY(find_type(type, &rows.type));
    TRY(lowgemm_check_shape(n, k));
    size_t block = weights_per_block(rows.type);
    if (k % block)
        return FAIL(LOWGEMM_INVALID, "k: expected a multiple of %zu for %s, got %zu", block, type,
                    k);
    rows.row_bytes = k / block * rows.type->block_bytes;
    rows.span_bytes = SPAN / block * rows.type->block_bytes;
    TRY(lowgemm_check_buffer("data", data, data_bytes, (uint64_t)n * rows.row_bytes));
    return lowgemm_pack(
        &(Source){
            .encoding = rows.type->encoding, .n = n, .k = k, .decode = decode, .context = &rows},
        weights);
}
