/* Moves spans between their plain form and the packed layout. */
#include "kernels/layout.h"

static bool class_fits(const Class *c, const Encoding *encoding) {
    int value_bits = encoding->bits;
    for (int code = 0; encoding->table && code < 16; code++)
        while (encoding->table[code] >> value_bits) value_bits++;
    bool block_fits =
        c->block == LONG_BLOCK ? encoding->block % step_of(c) == 0 : encoding->block == c->block;
    return c->bits == encoding->bits && c->value_bits == value_bits && block_fits &&
           c->scaling == encoding->scaling && c->sub_block == encoding->sub_block &&
           (!has_constant_offset(c) || encoding->offsets == STORED_CONSTANT);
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
    shape.offsets_at = STRIP * shape.scales * stored_size(encoding->scales);
    shape.subs_at = shape.offsets_at + STRIP * offset_bytes;
    shape.codes_at = shape.subs_at + STRIP * sub_bytes;
    shape.bytes = shape.codes_at + STRIP * shape.k * (size_t)c->bits / 8;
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

static size_t span_start(const Layout *layout, size_t column, size_t span) {
    return column / STRIP * layout->strip_bytes + span * layout->full.bytes;
}

INLINE uint32_t field_mask(int width) {
    return 0x01010101U * ((1U << width) - 1);
}

/* Stores bits [from, from + width) of 32 codes in `width` lines, eight codes at a time. */
INLINE void write_field(const Class *c, uint8_t *restrict lines, const uint8_t *restrict codes,
                        int from, int width) {
    uint64_t mask = width == c->bits ? UINT64_MAX : field_mask(width) * 0x100000001U;
    for (int line = 0; line < width; line++) {
        uint64_t quad_pairs = 0;
        for (int i = 0; i < 4 / width; i++, codes += 8) {
            uint64_t eight;
            memcpy(&eight, codes, sizeof eight);
            quad_pairs |= (eight >> from & mask) << (2 * i * width);
        }
        store_raw(lines, (size_t)line * STRIP, 4,
                  width == 8 ? load_raw(codes, (size_t)line, 4)
                             : (uint32_t)(quad_pairs | quad_pairs >> (32 - width)));
    }
}

INLINE uint32_t read_field(const uint8_t *lines, int quad, int width) {
    return load_raw(lines, (size_t)(quad * width / 8) * STRIP, 4) >> (quad * width % 8) &
           field_mask(width);
}

INLINE void write_codes(const Class *c, uint8_t *lines, const uint8_t *codes, size_t count) {
    int low = low_bits_of(c);
    for (size_t k = 0; k < count; k += 32, lines += (size_t)c->bits * LINE) {
        write_field(c, lines, codes + k, 0, low);
        if (c->bits > low)
            write_field(c, lines + (size_t)low * LINE, codes + k, low, c->bits - low);
    }
}

INLINE void read_codes(const Class *c, const uint8_t *lines, uint8_t *codes, size_t count) {
    int low = low_bits_of(c);
    for (size_t k = 0; k < count; k += 32, lines += (size_t)c->bits * LINE)
        for (int quad = 0; quad < 8; quad++) {
            uint32_t word = read_field(lines, quad, low);
            if (c->bits > low)
                word |= read_field(lines + (size_t)low * LINE, quad, c->bits - low) << low;
            store_raw(codes + k, (size_t)quad, 4, word);
        }
}

INLINE void write_subs(const Class *c, uint8_t *restrict subs, const Span *restrict from) {
    size_t count = sub_blocks_of(c);
    for (size_t i = 0; i < count; i++) {
        subs[i * STRIP] = (uint8_t)from->sub_scales[i];
        if (shares_sub_byte(c))
            subs[i * STRIP] |= (uint8_t)(from->sub_minimums[i] << 4);
        else if (c->scaling == SUB_MINIMUM)
            subs[(count + i) * STRIP] = from->sub_minimums[i];
    }
}

INLINE void read_subs(const Class *c, const uint8_t *subs, Span *to) {
    size_t count = sub_blocks_of(c);
    for (size_t i = 0; i < count; i++) {
        to->sub_scales[i] = (int8_t)(shares_sub_byte(c) ? subs[i * STRIP] & 15 : subs[i * STRIP]);
        if (c->scaling == SUB_MINIMUM)
            to->sub_minimums[i] =
                shares_sub_byte(c) ? subs[i * STRIP] >> 4 : subs[(count + i) * STRIP];
    }
}

INLINE void write_numbers(uint8_t *numbers, size_t lane, size_t size, const uint32_t *raw,
                          size_t blocks) {
    if (size == 2)
        for (size_t b = 0; b < blocks; b++) store_raw(numbers, b * STRIP + lane, 2, raw[b]);
    else if (size == 4)
        for (size_t b = 0; b < blocks; b++) store_raw(numbers, b * STRIP + lane, 4, raw[b]);
    else if (size == 1)
        for (size_t b = 0; b < blocks; b++) store_raw(numbers, b * STRIP + lane, 1, raw[b]);
}

static void write_packed_offsets(uint8_t *lane, size_t bits, const uint32_t *offsets,
                                 size_t blocks) {
    for (size_t b = 0, at = 0; b < blocks; b++, at += bits) {
        uint32_t below = at % 8 ? lane[at / 8 * STRIP] : 0;
        lane[at / 8 * STRIP] = (uint8_t)(below | offsets[b] << at % 8);
    }
}

void lowgemm_write_span(const Layout *layout, uint8_t *packed, size_t column, size_t span,
                        const Span *from) {
    const Encoding *encoding = &layout->encoding;
    const SpanShape shape = *shape_of_span(layout, span);
    uint8_t *start = packed + span_start(layout, column, span), *offsets = start + shape.offsets_at;
    size_t lane = column % STRIP;
    write_numbers(start, lane, stored_size(encoding->scales), from->scales, shape.scales);
    if (encoding->offsets == STORED_PACKED)
        write_packed_offsets(offsets + lane, (size_t)encoding->bits, from->offsets, shape.blocks);
    else
        write_numbers(offsets, lane, stored_size(encoding->offsets), from->offsets, shape.blocks);

#define WRITE_CLASS(name, ...)                                                                     \
    case CLASS_##name:                                                                             \
        write_subs(&CLASSES[CLASS_##name], start + shape.subs_at + lane, from);                    \
        write_codes(&CLASSES[CLASS_##name], start + shape.codes_at + 4 * lane, from->codes,        \
                    shape.k);                                                                      \
        break;
    switch (layout->class_id) {
        FOR_EACH_CLASS(WRITE_CLASS)
    default: break;
    }
}

void lowgemm_read_span(const Layout *layout, const uint8_t *packed, size_t column, size_t span,
                       Span *to) {
    const Encoding *encoding = &layout->encoding;
    const SpanShape shape = *shape_of_span(layout, span);
    const uint8_t *start = packed + span_start(layout, column, span),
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

void lowgemm_dequantize_span(const Layout *layout, const Span *span, size_t count, float *weights) {
    const Encoding encoding = layout->encoding;
    bool minimum = has_minimum(&CLASSES[layout->class_id]);
    size_t group = (size_t)(encoding.sub_block ? encoding.sub_block : encoding.block);
    for (size_t first = 0, g = 0; first < count; first += group, g++) {
        size_t block = encoding.sub_block ? 0 : g;
        float scale = scale_of(&encoding, span, block), offset = offset_of(&encoding, span, block);
        if (encoding.sub_block) scale *= (float)span->sub_scales[g];
        if (encoding.scaling == SUB_MINIMUM) offset = -(offset * (float)span->sub_minimums[g]);
        for (size_t k = first, end = smaller(first + group, count); k < end; k++) {
            float value = (float)value_of(&encoding, span->codes[k]);
            weights[k] = minimum ? value * scale + offset : (value - offset) * scale;
        }
    }
}
