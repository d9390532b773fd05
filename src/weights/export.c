/* Writes packed weights back as the tensors of MatMulNBits, or as GGUF blocks. */
#include "base/structs.h"
#include "weights/weights.h"

/* The encoding of the exported tensors. */
static Encoding exported_encoding(const lowgemm_weights *weights) {
    Encoding encoding = weights->layout.encoding;
    if (encoding.offsets == STORED_CONSTANT && encoding.constant_offset != 1 << (encoding.bits - 1))
        encoding.offsets = STORED_PACKED;
    return encoding;
}

/* Unless `standard`, a g_idx will do, and so will the blocks that only XNNPACK has. */
static lowgemm_status check_exportable(const lowgemm_weights *weights, bool standard) {
    TRY(check_pointer("weights", weights));
    if (is_float(weights))
        return FAIL(LOWGEMM_UNSUPPORTED, "weights: float weights have no MatMulNBits form");
    const Layout *layout = &weights->layout;
    const Encoding *own = &layout->encoding;
    if (standard && weights->order)
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "weights: K was reordered by g_idx, which the export cannot carry");
    Encoding plain;
    if ((standard || weights->ggml_type) &&
        (own->scaling != ZERO_POINT || own->table ||
         lowgemm_nbits_encoding((size_t)own->bits, (size_t)own->block, &plain) != LOWGEMM_OK))
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "weights: class %s in blocks of %d has no MatMulNBits form",
                    lowgemm_class_of(weights), own->block);
    /* Whole blocks can outgrow a 32-bit size_t at a short k. No tensor is larger than the codes. */
    if (nbits_row(own, layout->k).codes > PTRDIFF_MAX / layout->n)
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "weights: %zu rows in blocks of %d overflow the address space", layout->n,
                    own->block);
    return LOWGEMM_OK;
}

static lowgemm_nbits exported_layout(const lowgemm_weights *weights) {
    const Encoding encoding = exported_encoding(weights);
    size_t n = weights->layout.n, k = weights->layout.k;
    NbitsRow row = nbits_row(&encoding, k);
    return (lowgemm_nbits){.n = n,
                           .k = k,
                           .bits = (size_t)encoding.bits,
                           .block_size = (size_t)encoding.block,
                           .codes_bytes = n * row.codes,
                           .scales_bytes = n * row.scales,
                           .zero_points_bytes = n * row.zero_points,
                           .g_idx_bytes = weights->order ? k * sizeof(int32_t) : 0,
                           .scale_type = type_of_storage(encoding.scales),
                           .zero_point_type = type_of_storage(encoding.offsets)};
}

lowgemm_status lowgemm_export_layout(const lowgemm_weights *weights, lowgemm_nbits *layout) {
    TRY(check_exportable(weights, false));
    lowgemm_nbits own = exported_layout(weights);
    return WRITE_STRUCT("layout", layout, &own);
}

lowgemm_status lowgemm_nbits_layout(const lowgemm_weights *weights, lowgemm_nbits *layout) {
    TRY(check_exportable(weights, true));
    return lowgemm_export_layout(weights, layout);
}

/* The row's codes and packed zero points start out as zeros. */
static void export_column(const lowgemm_weights *weights, const Encoding *exported, size_t column,
                          uint8_t *codes, uint8_t *scales, uint8_t *zero_points) {
    const Layout *layout = &weights->layout;
    const uint32_t *order = weights->order;
    size_t bits = (size_t)exported->bits, block = (size_t)exported->block;
    for (size_t span = 0; span < layout->spans; span++) {
        size_t first = span * layout->full.k, count = real_k_of_span(layout, span);
        Decoded unpacked;
        lowgemm_read_span(layout, weights->packed, column, span, &unpacked);
        for (size_t i = 0; i < count; i++)
            add_field(codes, order ? order[first + i] : first + i, bits, unpacked.codes[i]);
        for (size_t b = 0, index = first / block; b * block < count; b++, index++) {
            store_raw(scales, index, stored_size(exported->scales),
                      unpacked.scales[b >> layout->encoding.scale_shift]);
            if (!zero_points) continue;
            uint32_t offset = layout->encoding.offsets == STORED_CONSTANT
                                  ? (uint32_t)layout->encoding.constant_offset
                                  : unpacked.offsets[b];
            if (exported->offsets == STORED_PACKED)
                add_field(zero_points, index, bits, offset);
            else
                store_raw(zero_points, index, stored_size(exported->offsets), offset);
        }
    }
}

static void export_tensors(const lowgemm_weights *weights, uint8_t *codes, uint8_t *scales,
                           uint8_t *zero_points, uint8_t *g_idx) {
    const Encoding encoding = exported_encoding(weights);
    const size_t n = weights->layout.n, k = weights->layout.k;
    const NbitsRow row = nbits_row(&encoding, k);
    memset(codes, 0, n * row.codes);
    if (row.zero_points) memset(zero_points, 0, n * row.zero_points);
    for (size_t column = 0; column < n; column++)
        export_column(weights, &encoding, column, codes + column * row.codes,
                      scales + column * row.scales,
                      row.zero_points ? zero_points + column * row.zero_points : NULL);
    for (size_t i = 0; weights->order && i < k; i++)
        store_raw(g_idx, weights->order[i], sizeof(int32_t),
                  (uint32_t)i / (uint32_t)encoding.block);
}

lowgemm_status lowgemm_export(const lowgemm_weights *weights, void *codes, size_t codes_bytes,
                              void *scales, size_t scales_bytes, void *zero_points,
                              size_t zero_points_bytes, void *g_idx, size_t g_idx_bytes) {
    TRY(check_exportable(weights, false));
    const lowgemm_nbits layout = exported_layout(weights);
    TRY(lowgemm_check_buffer("codes", codes, codes_bytes, layout.codes_bytes));
    TRY(lowgemm_check_buffer("scales", scales, scales_bytes, layout.scales_bytes));
    TRY(lowgemm_check_buffer("zero_points", zero_points, zero_points_bytes,
                             layout.zero_points_bytes));
    TRY(lowgemm_check_buffer("g_idx", g_idx, g_idx_bytes, layout.g_idx_bytes));
    export_tensors(weights, codes, scales, zero_points, g_idx);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_to_nbits(const lowgemm_weights *weights, void *codes, size_t codes_bytes,
                                void *scales, size_t scales_bytes, void *zero_points,
                                size_t zero_points_bytes) {
    TRY(check_exportable(weights, true));
    return lowgemm_export(weights, codes, codes_bytes, scales, scales_bytes, zero_points,
                          zero_points_bytes, NULL, 0);
}

/* ---- GGUF ---- */

/* Into bytes that start out as zeros. */
static void encode(const GgmlType *type, const Decoded *span, size_t count, uint8_t *block) {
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
            Decoded unpacked;
            lowgemm_read_span(layout, weights->packed, row, span, &unpacked);
            encode(type, &unpacked, count, memset(block, 0, bytes));
            block += bytes;
        }
    return LOWGEMM_OK;
}
