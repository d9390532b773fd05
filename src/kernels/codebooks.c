/* Moves codebook indexes and signs between their plain form and the packed layout. */
#include "kernels/codebooks.h"

/* Weight k of eight has nibble 2 * (k % 4) + k / 4 of its line. */
static uint32_t signs_to_nibbles(uint32_t signs) {
    const uint32_t spread = 0x00204081; /* moves bit j of four to byte j */
    return ((signs & 15) * spread & field_mask(1)) | ((signs >> 4) * spread & field_mask(1)) << 4;
}

static size_t nibble_of(size_t k) {
    return 2 * (k % 4) + k / 4 % 2;
}

INLINE void write_column(IndexShape shape, const Decoded *restrict from, uint8_t *restrict lines) {
    uint32_t high[SPAN / 16] = {0};
    for (size_t line = 0; line < shape.high_at; line++) {
        const uint32_t first = load_raw(from->indexes, 2 * line, 4);
        const uint32_t second = load_raw(from->indexes, 2 * line + 1, 4);
        store_raw(lines + line * LINE, 0, 4, (first & 0x00ff00ff) | (second & 0x00ff00ff) << 8);
        high[line] = (first & 0xff00ff00) >> 8 | (second & 0xff00ff00);
    }
    for (size_t line = shape.high_at, i = 0; line < shape.signs_at; line++) {
        uint32_t joined = 0;
        for (int shift = 0; shift < 8; shift += shape.high_bits) joined |= high[i++] << shift;
        store_raw(lines + line * LINE, 0, 4, joined);
    }
    uint32_t spread[SPAN / 8];
    for (size_t i = 0; shape.signs_at < shape.lines && i < SPAN / 8; i++)
        spread[i] = signs_to_nibbles(from->signs[i]);
    for (size_t line = shape.signs_at, i = 0; line < shape.lines; line++, i += 4)
        store_raw(lines + line * LINE, 0, 4,
                  spread[i] | spread[i + 1] << 1 | spread[i + 2] << 2 | spread[i + 3] << 3);
}

void lowgemm_write_indexes(const Layout *layout, const Decoded from[STRIP], uint8_t *span) {
    const IndexShape shape = index_shape_of(layout->encoding.codebook);
    const size_t pairs = sub_blocks_of(&CLASSES[layout->class_id]) / 2;
    uint8_t *subs = span + layout->full.subs_at, *lines = span + layout->full.codes_at;
    for (size_t lane = 0; lane < STRIP; lane++) {
        const int8_t *sub_scales = from[lane].sub_scales;
        for (size_t i = 0; i < pairs; i++)
            subs[i * STRIP + lane] =
                (uint8_t)(sub_scales[2 * i] >> 1 | sub_scales[2 * i + 1] >> 1 << 4);
        write_column(shape, &from[lane], lines + 4 * lane);
    }
}

static uint16_t read_index(IndexShape shape, const uint8_t *lines, size_t i) {
    const size_t bit = i / 4 * (size_t)shape.high_bits, byte = byte_of_index(i);
    const uint32_t high = shape.high_bits ? lines[(shape.high_at + bit / 8) * LINE + byte] : 0;
    return (uint16_t)(lines[i / 4 * LINE + byte] | (high >> bit % 8 & ((1U << shape.high_bits) - 1))
                                                       << 8);
}

static uint8_t read_signs(IndexShape shape, const uint8_t *lines, size_t group) {
    const uint32_t nibbles =
        load_raw(lines + (shape.signs_at + group / 4) * LINE, 0, 4) >> group % 4;
    uint32_t signs = 0;
    for (size_t k = 0; k < 8; k++) signs |= (nibbles >> 4 * nibble_of(k) & 1) << k;
    return (uint8_t)signs;
}

static uint32_t rank_of(const Codebook *book, const uint16_t *indexes, size_t k) {
    const uint32_t mask = (1U << book->index_bits) - 1, odd = k % 2;
    if (book->entry_weights == 4)
        return book->entries[indexes[k / 4] & mask] >> (8 * odd + 4 * (k / 2 % 2)) & 7;
    return book->entries[indexes[k / 8] & mask] >> (8 * odd + 2 * (k / 2 % 4)) & 3;
}

void lowgemm_read_indexes(const Layout *layout, const uint8_t *span, size_t lane, Decoded *to) {
    const Codebook book = *layout->encoding.codebook;
    const IndexShape shape = index_shape_of(&book);
    const uint8_t *subs = span + layout->full.subs_at + lane;
    const uint8_t *lines = span + layout->full.codes_at + 4 * lane;
    for (size_t i = 0; i < sub_blocks_of(&CLASSES[layout->class_id]); i++)
        to->sub_scales[i] = (int8_t)(2 * (subs[i / 2 * STRIP] >> 4 * (i % 2) & 15) + 1);
    for (size_t i = 0; i < 4 * shape.high_at; i++) to->indexes[i] = read_index(shape, lines, i);
    for (size_t group = 0; group < SPAN / 8; group++) {
        const uint8_t signs = book.shared_signs ? (to->indexes[group] >> book.index_bits ? 255 : 0)
                                                : read_signs(shape, lines, group);
        to->signs[group] = signs;
#pragma GCC unroll 8
        for (size_t j = 0; j < 8; j++)
            to->codes[8 * group + j] =
                (uint8_t)(rank_of(&book, to->indexes, 8 * group + j) | (signs >> j & 1) << 3);
    }
}
