/* Reads the tensors of ONNX Runtime's MatMulNBits. */
#include "formats/nbits.h"

#include "errors.h"
#include "formats/fields.h"
#include "pack.h"
#include "structs.h"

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

typedef struct {
    Source source;
    const lowgemm_nbits *tensors;
    NbitsRow row;
    size_t blocks, blocks_per_span;
    bool gathers; /* groups that are already in order need no gather */
} Reader;

static void load_all(const uint8_t *numbers, Storage storage, size_t first, size_t count,
                     uint32_t *raw) {
    if (storage == STORED_F32)
        for (size_t i = 0; i < count; i++) raw[i] = load_raw(numbers, first + i, 4);
    else
        for (size_t i = 0; i < count; i++) raw[i] = load_raw(numbers, first + i, 2);
}

static void decode(const void *context, size_t column, size_t first, size_t count, Span *span) {
    const Reader *reader = context;
    const lowgemm_nbits *tensors = reader->tensors;
    const Encoding encoding = reader->source.contents.encoding;
    size_t bits = (size_t)encoding.bits;

    const uint8_t *codes = (const uint8_t *)tensors->codes + column * reader->row.codes;
    const uint32_t *order = reader->source.order;
    prefetch_next_strip(codes + first * bits / 8, count * bits / 8, reader->row.codes);
    if (reader->gathers)
        for (size_t i = 0; i < count; i++)
            span->codes[i] = load_field(codes, order[first + i], bits);
    else
        unpack_adjacent(codes + first * bits / 8, bits, count, span->codes);

    size_t index = first / SPAN * reader->blocks_per_span,
           blocks = smaller(reader->blocks_per_span, reader->blocks - index);
    load_all((const uint8_t *)tensors->scales + column * reader->row.scales, encoding.scales, index,
             blocks, span->scales);
    if (encoding.offsets == STORED_CONSTANT) return;
    const uint8_t *zero_points =
        (const uint8_t *)tensors->zero_points + column * reader->row.zero_points;
    if (encoding.offsets == STORED_PACKED)
        for (size_t b = 0; b < blocks; b++)
            span->offsets[b] = load_field(zero_points, index + b, bits);
    else
        load_all(zero_points, encoding.offsets, index, blocks, span->offsets);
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

static lowgemm_status pack_reordered(Reader *reader, Request request) {
    size_t k = reader->source.contents.k, block = (size_t)reader->source.contents.encoding.block;
    uint32_t *order = malloc((k + divide_up(k, block)) * sizeof *order);
    if (!order) return FAIL(LOWGEMM_NO_MEMORY, "g_idx: no memory to sort %zu entries", k);
    lowgemm_status status = order_by_block(reader->tensors->g_idx, k, block, order, order + k);
    if (status == LOWGEMM_OK) {
        for (size_t i = 0; i < k; i++) reader->gathers |= order[i] != i;
        reader->source.order = order;
        status = lowgemm_serve(&reader->source, request);
    }
    free(order);
    return status;
}

static lowgemm_status read_tensors(const lowgemm_nbits *source, Request request) {
    TRY(lowgemm_check_shape(source->n, source->k));
    const bool reordered = source->g_idx || source->g_idx_bytes;
    Reader reader = {
        .source = {.contents = {.n = source->n, .k = source->k, .has_order = reordered},
                   .decode = decode,
                   .context = &reader},
        .tensors = source};
    Encoding *encoding = &reader.source.contents.encoding;
    TRY(lowgemm_nbits_encoding(source->bits, source->block_size, encoding));
    TRY(lowgemm_check_float_type("scale_type", source->scale_type));
    encoding->scales = storage_of_type(source->scale_type);
    if (source->zero_points || source->zero_points_bytes) {
        if (source->zero_point_type != LOWGEMM_PACKED &&
            lowgemm_check_float_type("zero_point_type", source->zero_point_type) != LOWGEMM_OK)
            return FAIL(LOWGEMM_INVALID,
                        "zero_point_type: expected F32, F16, BF16 or PACKED, got %d",
                        (int)source->zero_point_type);
        encoding->offsets = storage_of_type(source->zero_point_type);
    }
    if (request.job == MEASURE) return lowgemm_serve(&reader.source, request);

    reader.row = nbits_row(encoding, source->k);
    reader.blocks = divide_up(source->k, (size_t)encoding->block);
    reader.blocks_per_span = SPAN / (size_t)encoding->block;
    uint64_t n = source->n;
    TRY(lowgemm_check_buffer("codes", source->codes, source->codes_bytes, n * reader.row.codes));
    TRY(lowgemm_check_buffer("scales", source->scales, source->scales_bytes,
                             n * reader.row.scales));
    TRY(lowgemm_check_buffer("zero_points", source->zero_points, source->zero_points_bytes,
                             n * reader.row.zero_points));
    TRY(lowgemm_check_buffer("g_idx", source->g_idx, source->g_idx_bytes,
                             reordered ? source->k * sizeof(int32_t) : 0));
    if (source->g_idx) return pack_reordered(&reader, request);
    return lowgemm_serve(&reader.source, request);
}

lowgemm_status lowgemm_read_nbits(const lowgemm_nbits *source, Request request) {
    lowgemm_nbits own;
    TRY(READ_STRUCT("source", source, &own));
    return read_tensors(&own, request);
}
