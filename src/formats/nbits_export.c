/* Writes packed weights back as the tensors of MatMulNBits. */
#include "errors.h"
#include "formats/fields.h"
#include "formats/nbits.h"
#include "structs.h"
#include "weights.h"

/* The encoding of the exported tensors. */
static lowgemm_status exported_encoding(const lowgemm_weights *weights, Encoding *exported) {
    TRY(check_pointer("weights", weights));
    const Encoding *own = &weights->layout.encoding;
    if (weights->order)
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "weights: K was reordered by g_idx, which the export cannot carry");
    if (own->scaling != ZERO_POINT || own->table ||
        lowgemm_nbits_encoding((size_t)own->bits, (size_t)own->block, exported) != LOWGEMM_OK)
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "weights: class %s in blocks of %d has no MatMulNBits form",
                    lowgemm_class_of(weights), own->block);
    bool off_centre =
        own->offsets == STORED_CONSTANT && own->constant_offset != exported->constant_offset;
    exported->scales = own->scales;
    exported->offsets = off_centre ? STORED_PACKED : own->offsets;
    /* Whole blocks can outgrow a 32-bit size_t at a short k. No tensor is larger than the codes. */
    const Layout *layout = &weights->layout;
    if (nbits_row(exported, layout->k).codes > PTRDIFF_MAX / layout->n)
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "weights: %zu rows in blocks of %d overflow the address space", layout->n,
                    own->block);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_nbits_layout(const lowgemm_weights *weights, lowgemm_nbits *layout) {
    Encoding encoding;
    TRY(exported_encoding(weights, &encoding));
    size_t n = weights->layout.n, k = weights->layout.k;
    NbitsRow row = nbits_row(&encoding, k);
    lowgemm_nbits own = {.n = n,
                         .k = k,
                         .bits = (size_t)encoding.bits,
                         .block_size = (size_t)encoding.block,
                         .codes_bytes = n * row.codes,
                         .scales_bytes = n * row.scales,
                         .zero_points_bytes = n * row.zero_points,
                         .scale_type = type_of_storage(encoding.scales),
                         .zero_point_type = type_of_storage(encoding.offsets)};
    return WRITE_STRUCT("layout", layout, &own);
}

/* The row's codes and packed zero points start out as zeros. */
static void export_column(const lowgemm_weights *weights, const Encoding *exported, size_t column,
                          uint8_t *codes, uint8_t *scales, uint8_t *zero_points) {
    const Layout *layout = &weights->layout;
    size_t bits = (size_t)exported->bits, block = (size_t)exported->block;
    for (size_t span = 0; span < layout->spans; span++) {
        size_t first = span * SPAN, count = real_k_of_span(layout, span);
        Span unpacked;
        lowgemm_read_span(layout, weights->packed, column, span, &unpacked);
        for (size_t i = 0; i < count; i++) add_field(codes, first + i, bits, unpacked.codes[i]);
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

lowgemm_status lowgemm_to_nbits(const lowgemm_weights *weights, void *codes, size_t codes_bytes,
                                void *scales, size_t scales_bytes, void *zero_points,
                                size_t zero_points_bytes) {
    Encoding encoding;
    TRY(exported_encoding(weights, &encoding));
    size_t n = weights->layout.n;
    NbitsRow row = nbits_row(&encoding, weights->layout.k);
    TRY(lowgemm_check_buffer("codes", codes, codes_bytes, n * row.codes));
    TRY(lowgemm_check_buffer("scales", scales, scales_bytes, n * row.scales));
    TRY(lowgemm_check_buffer("zero_points", zero_points, zero_points_bytes, n * row.zero_points));
    memset(codes, 0, codes_bytes);
    if (zero_points_bytes) memset(zero_points, 0, zero_points_bytes);
    for (size_t column = 0; column < n; column++)
        export_column(weights, &encoding, column, (uint8_t *)codes + column * row.codes,
                      (uint8_t *)scales + column * row.scales,
                      zero_points_bytes ? (uint8_t *)zero_points + column * row.zero_points : NULL);
    return LOWGEMM_OK;
}
