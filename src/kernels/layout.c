/* Moves spans between their plain form and the packed layout. */
#include "kernels/layout.h"

#include "kernels/codebooks.h"

static bool class_fits(const Class *c, const Encoding *encoding) {
    int value_bits = encoding->bits;
    for (int code = 0; encoding->table && code < 16; code++)
        while (encoding->table[code] >> value_bits) value_bits++;
    bool block_fits =
        c->block == LONG_BLOCK ? encoding->block % step_of(c) == 0 : encoding->block == c->block;
    /* Kernels count on this for constants; only the binary and ternary types have another. */
    bool centred = encoding->offsets == STORED_CONSTANT && c->value_bits > 2;
    return c->bits == encoding->bits && c->value_bits == value_bits && block_fits &&
           has_codebook(c) == (encoding->codebook != NULL) && c->scaling == encoding->scaling &&
           c->sub_block == encoding->sub_block &&
           (is_plain(c) ||
            (encoding->scales == fixed_scales(c) && encoding->offsets == fixed_offsets(c))) &&
           (!centred || encoding->constant_offset == 1 << (value_bits - 1));
}

static SpanShape shape_span(const Class *c, const Encoding *encoding, size_t k) {
    SpanShape shape = {.k = round_up(k, (size_t)step_of(c))};
    shape.blocks = divide_up(shape.k, (size_t)encoding->block);
    shape.scales = shape.blocks >> encoding->scale_shift;
    size_t offset_bytes = encoding->offsets == STORED_PACKED
                              ? divide_up(shape.blocks * (size_t)c->bits, 8)
                              : shape.blocks * stored_size(encoding->offsets);
    size_t sub_bytes =
        sub_blocks_of(c) * (c->scaling == SUB_MINIMUM && !shares_sub_byte(c) ? 2 : 1);
    size_t lines = shape.k / 32 * (size_t)c->bits;
    if (encoding->codebook) sub_bytes /= 2, lines = index_shape_of(encoding->codebook).lines;
    shape.offsets_at = STRIP * shape.scales * stored_size(encoding->scales);
    shape.subs_at = shape.offsets_at + STRIP * offset_bytes;
    shape.codes_at = shape.subs_at + STRIP * sub_bytes;
    shape.bytes = shape.codes_at + lines * LINE;
    return shape;
}

bool lowgemm_plan_layout(const Encoding *encoding, size_t n, size_t k, Layout *layout) {
    int id = 0;
    while (id < CLASS_COUNT && !class_fits(&CLASSES[id], encoding)) id++;
    if (id == CLASS_COUNT) return false;
    size_t span_k = (size_t)(SPAN - SPAN % encoding->block);
    *layout = (Layout){.encoding = *encoding, .class_id = (ClassId)id, .n = n, .k = k};
    layout->spans = divide_up(k, span_k);
    layout->full = shape_span(&CLASSES[id], encoding, span_k);
    layout->last = shape_span(&CLASSES[id], encoding, k - (layout->spans - 1) * span_k);
    layout->strip_bytes = (layout->spans - 1) * layout->full.bytes + layout->last.bytes;
    return true;
}

INLINE void read_codes(const Class *c, const uint8_t *lines, uint8_t *codes, size_t count) {
    for (size_t k = 0; k < count; k += 32, lines += (size_t)c->bits * LINE)
        for (int quad = 0; quad < 8; quad++) {
            const QuadField f = field_of(c->bits, quad);
            uint32_t word = load_raw(lines + f.at, 0, 4) >> f.shift & field_mask(f.width);
            if (f.width < c->bits)
                word |= (load_raw(lines + f.at + LINE, 0, 4) & field_mask(c->bits - f.width))
                        << f.width;
            store_raw(codes + k, (size_t)quad, 4, word);
        }
}

static void write_subs(const Class *c, uint8_t *restrict subs, const Decoded *restrict from) {
    const size_t count = sub_blocks_of(c);
    for (size_t i = 0; i < count; i++, subs += STRIP) {
        if (shares_sub_byte(c)) {
            for (size_t lane = 0; lane < STRIP; lane++)
                subs[lane] = (uint8_t)(from[lane].sub_scales[i] | from[lane].sub_minimums[i] << 4);
            continue;
        }
        for (size_t lane = 0; lane < STRIP; lane++) subs[lane] = (uint8_t)from[lane].sub_scales[i];
        if (c->scaling == SUB_MINIMUM)
            for (size_t lane = 0; lane < STRIP; lane++)
                subs[count * STRIP + lane] = from[lane].sub_minimums[i];
    }
}

INLINE void read_subs(const Class *c, const uint8_t *subs, Decoded *to) {
    size_t count = sub_blocks_of(c);
    for (size_t i = 0; i < count; i++) {
        to->sub_scales[i] = (int8_t)(shares_sub_byte(c) ? subs[i * STRIP] & 15 : subs[i * STRIP]);
        if (c->scaling == SUB_MINIMUM)
            to->sub_minimums[i] =
                shares_sub_byte(c) ? subs[i * STRIP] >> 4 : subs[(count + i) * STRIP];
    }
}

INLINE void write_row(uint8_t *restrict row, size_t size, const Decoded *restrict from,
                      bool offsets, size_t block) {
    for (size_t lane = 0; lane < STRIP; lane++)
        store_raw(row, lane, size, (offsets ? from[lane].offsets : from[lane].scales)[block]);
}

/* The scales or the offsets of `blocks` blocks, in `size` bytes each. */
INLINE void write_rows(uint8_t *rows, size_t size, const Decoded *from, bool offsets,
                       size_t blocks) {
    for (size_t b = 0; b < blocks; b++, rows += STRIP * size) {
        if (size == 4) write_row(rows, 4, from, offsets, b);
        if (size == 2) write_row(rows, 2, from, offsets, b);
        if (size == 1) write_row(rows, 1, from, offsets, b);
    }
}

static void write_packed_offsets(uint8_t *restrict rows, size_t bits, const Decoded *restrict from,
                                 size_t blocks) {
    memset(rows, 0, divide_up(blocks * bits, 8) * STRIP);
    for (size_t b = 0, at = 0; b < blocks; b++, at += bits)
        for (size_t lane = 0; lane < STRIP; lane++)
            rows[at / 8 * STRIP + lane] |= (uint8_t)(from[lane].offsets[b] << at % 8);
}

void lowgemm_write_numbers(const Layout *layout, const SpanShape *shape, const Decoded from[STRIP],
                           uint8_t *span) {
    const Encoding *encoding = &layout->encoding;
    uint8_t *offsets = span + shape->offsets_at;
    write_rows(span, stored_size(encoding->scales), from, false, shape->scales);
    if (encoding->offsets == STORED_PACKED)
        write_packed_offsets(offsets, (size_t)encoding->bits, from, shape->blocks);
    else
        write_rows(offsets, stored_size(encoding->offsets), from, true, shape->blocks);
    if (!encoding->codebook) write_subs(&CLASSES[layout->class_id], span + shape->subs_at, from);
}

void lowgemm_read_span(const Layout *layout, const uint8_t *packed, size_t column, size_t span,
                       Decoded *to) {
    const Encoding *encoding = &layout->encoding;
    const SpanShape shape = *shape_of_span(layout, span);
    const uint8_t *start = packed + span_start(layout, column / STRIP, span),
                  *offsets = start + shape.offsets_at;
    size_t lane = column % STRIP, bits = (size_t)encoding->bits;
    for (size_t b = 0; b < shape.scales; b++)
        to->scales[b] = load_raw(start, b * STRIP + lane, stored_size(encoding->scales));
    for (size_t b = 0; b < shape.blocks; b++) {
        if (encoding->offsets == STORED_PACKED)
            to->offsets[b] =
                load_field(offsets + b * bits / 8 * STRIP + lane, b % (8 / bits), bits);
        else if (encoding->offsets != STORED_CONSTANT)
            to->offsets[b] = load_raw(offsets, b * STRIP + lane, stored_size(encoding->offsets));
    }
    if (encoding->codebook) {
        lowgemm_read_indexes(layout, start, lane, to);
        return;
    }

#define READ_CLASS(name, ...)                                                                      \
    case CLASS_##name:                                                                             \
        read_subs(&CLASSES[CLASS_##name], start + shape.subs_at + lane, to);                       \
        read_codes(&CLASSES[CLASS_##name], start + shape.codes_at + 4 * lane, to->codes, shape.k); \
        break;
    switch (layout->class_id) {
        FOR_EACH_CLASS(READ_CLASS)
    default: break;
    }
}

float lowgemm_scale_of(const Encoding *encoding, const Decoded *span, size_t block) {
    const uint32_t raw = span->scales[block >> encoding->scale_shift];
    if (encoding->scales == STORED_EXPONENT)
        return float_from_bits(raw < 2 ? (raw + 1) << 21 : (raw - 1) << 23);
    if (encoding->scales == STORED_E4M3)
        return raw < 8 ? (float)raw * 0x1p-10f : float_from_bits((raw << 20) + (119U << 23));
    const float scale = float_from_raw(raw, type_of_storage(encoding->scales));
    return encoding->codebook ? scale * encoding->codebook->scale_factor : scale;
}

void lowgemm_dequantize_span(const Layout *layout, const Decoded *span, size_t count,
                             float *weights) {
    const Encoding encoding = layout->encoding;
    bool minimum = has_minimum(&CLASSES[layout->class_id]);
    size_t group = (size_t)(encoding.sub_block ? encoding.sub_block : encoding.block);
    for (size_t first = 0, g = 0; first < count; first += group, g++) {
        size_t block = encoding.sub_block ? 0 : g;
        float scale = lowgemm_scale_of(&encoding, span, block),
              offset = offset_of(&encoding, span, block);
        if (encoding.sub_block) scale *= (float)span->sub_scales[g];
        if (encoding.scaling == SUB_MINIMUM) offset = -(offset * (float)span->sub_minimums[g]);
        for (size_t k = first, end = smaller(first + group, count); k < end; k++) {
            float value = (float)value_of(&encoding, span->codes[k]);
            weights[k] = minimum ? value * scale + offset : (value - offset) * scale;
        }
    }
}
