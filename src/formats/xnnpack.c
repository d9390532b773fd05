/* Reads XNNPACK's qb4w, qc4w and qc8w. A block longer than a span becomes several shorter blocks
 * with the same scale. */
#include "errors.h"
#include "formats/fields.h"
#include "pack.h"
#include "structs.h"

typedef struct {
    const lowgemm_xnnpack *tensors;
    size_t bits, row_bytes;
    size_t scale_block, scales_per_row; /* as in the source */
    size_t block;                       /* as packed */
} Reader;

static void decode(const void *context, size_t column, size_t first, size_t count, Span *span) {
    const Reader *reader = context;
    const lowgemm_xnnpack *tensors = reader->tensors;
    const uint8_t *codes = (const uint8_t *)tensors->codes + column * reader->row_bytes;
    prefetch_next_strip(codes + first * reader->bits / 8, count * reader->bits / 8,
                        reader->row_bytes);
    unpack_adjacent(codes + first * reader->bits / 8, reader->bits, count, span->codes);
    if (tensors->zero_point == 0) flip_signs(span->codes, reader->bits, count);
    for (size_t b = 0, k = first; k < first + count; b++, k += reader->block)
        span->scales[b] =
            load_raw(tensors->scales,
                     column * reader->scales_per_row + (uint32_t)k / (uint32_t)reader->scale_block,
                     size_of_type(tensors->scale_type));
}

static size_t longest_dividing_block(size_t block_size) {
    size_t block = SPAN;
    while (block_size % block) block -= 32;
    return block;
}

static lowgemm_status read_tensors(const lowgemm_xnnpack *source, Request request) {
    TRY(lowgemm_check_shape(source->n, source->k));
    TRY(lowgemm_check_float_type("scale_type", source->scale_type));
    size_t k = source->k, bits = source->bits ? source->bits : 4;
    size_t scale_block = source->block_size ? source->block_size : k;
    if (bits != 4 && bits != 8)
        return FAIL(LOWGEMM_UNSUPPORTED, "bits: expected 4 or 8, got %zu", bits);
    size_t centre = (size_t)1 << (bits - 1);
    if (source->zero_point != 0 && source->zero_point != centre)
        return FAIL(LOWGEMM_UNSUPPORTED, "zero_point: expected 0 or %zu, got %zu", centre,
                    source->zero_point);
    if (scale_block != k && (scale_block % 32 || k % scale_block))
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "block_size: expected a multiple of 32 that divides k = %zu, got %zu", k,
                    scale_block);

    Reader reader = {.tensors = source,
                     .bits = bits,
                     .row_bytes = divide_up(k * bits, 8),
                     .scale_block = scale_block,
                     .scales_per_row = k / scale_block,
                     .block = scale_block == k ? SPAN : longest_dividing_block(scale_block)};
    if (request.job != MEASURE) {
        uint64_t n = source->n;
        TRY(lowgemm_check_buffer("codes", source->codes, source->codes_bytes,
                                 n * reader.row_bytes));
        TRY(lowgemm_check_buffer("scales", source->scales, source->scales_bytes,
                                 n * reader.scales_per_row * size_of_type(source->scale_type)));
    }
    Encoding encoding = {.bits = (int)bits,
                         .scaling = ZERO_POINT,
                         .block = (int)reader.block,
                         .scales = storage_of_type(source->scale_type),
                         .constant_offset = (int)centre};
    const Contents contents = {.encoding = encoding, .n = source->n, .k = k};
    return lowgemm_serve(&(Source){.contents = contents, .decode = decode, .context = &reader},
                         request);
}

lowgemm_status lowgemm_read_xnnpack(const lowgemm_xnnpack *source, Request request) {
    lowgemm_xnnpack own;
    TRY(READ_STRUCT("source", source, &own));
    return read_tensors(&own, request);
}
