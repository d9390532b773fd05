/* Rows of GGUF blocks, of any type in the list. */
#include "formats/ggml.h"

#include "base/errors.h"
#include "base/structs.h"
#include "formats/source.h"
#include "inspect.h"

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

static void decode_column(const GgmlType *its, const uint8_t *block, size_t count, Decoded *span) {
    const GgmlType type = *its;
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

static void decode(const Source *source, Piece piece, Decoded *decoded) {
    const GgmlType *type = source->contents.ggml_type;
    const size_t row_bytes = bytes_of(type, source->contents.k), span_bytes = bytes_of(type, SPAN);
    const uint8_t *row = (const uint8_t *)source->ggml.data + piece.first / SPAN * span_bytes;
    for (size_t i = 0, column = piece.first_column; i < piece.columns; i++, column++) {
        prefetch_next_strip(row + column * row_bytes, span_bytes, row_bytes);
        decode_column(type, row + column * row_bytes, piece.count, &decoded[i]);
    }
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

lowgemm_status lowgemm_read_ggml(const lowgemm_ggml *given, bool tensors, Source *source) {
    lowgemm_ggml own;
    const GgmlType *type;
    TRY(READ_STRUCT("source", given, &own));
    TRY(lowgemm_find_ggml_type(own.type, &type));
    TRY(lowgemm_check_shape(own.n, own.k));
    if (own.k % weights_per_block(type))
        return FAIL(LOWGEMM_INVALID, "k: expected a multiple of %zu for %s, got %zu",
                    weights_per_block(type), own.type, own.k);
    source->contents =
        (Contents){.encoding = type->encoding, .ggml_type = type, .n = own.n, .k = own.k};
    source->ggml = own;
    source->decode = decode;
    if (!tensors) return LOWGEMM_OK;
    return lowgemm_check_buffer("data", own.data, own.data_bytes,
                                (uint64_t)own.n * bytes_of(type, own.k));
}
