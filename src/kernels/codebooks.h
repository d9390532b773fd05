/* Spans of the types that index a codebook. Each expands to ordinary 4-bit codes for a table of
 * values: a level's rank in the low bits, and a sign in bit 3.
 *
 * An entry is 16 bits. One of eight weights has their 2-bit ranks in the order k0 k2 k4 k6 k1 k3 k5
 * k7 from the low bits up. One of four weights has nibbles, in the order k0 k2 k1 k3.
 *
 *     scales       [16 columns]                fp16
 *     sub-scales   [sub-block / 2][16 columns] nibbles, of (sub-scale - 1) / 2
 *     indexes      [entry / 4][16 columns][4]  their low bytes, in the order 0 2 1 3
 *     high bits    [line][16 columns][4]       of the same byte of several lines, from bit 0 up
 *     signs        [k / 32][16 columns][4]     bit i of each nibble is for that nibble of line i
 *
 * So a line is a vector of byte indexes, and a mask and a shift give one of word indexes. */
#ifndef LOWGEMM_CODEBOOKS_H
#define LOWGEMM_CODEBOOKS_H

#include "kernels/layout.h"

struct Codebook {
    const uint16_t *entries;
    const uint8_t *entry_bytes; /* all their low bytes, then all their high bytes */
    int entry_weights, index_bits;
    bool shared_signs; /* an entry's weights have one sign bit, which lies above its index */
    int largest_value;
    float scale_factor; /* a power of two that the stored scale lacks */
};

/* The number in the type's name. */
INLINE int nominal_bits(const Codebook *book) {
    return book->index_bits / book->entry_weights + !book->shared_signs;
}

/* The parts of a span's codes, in lines. */
typedef struct {
    int high_bits;
    size_t high_at, signs_at, lines;
} IndexShape;

INLINE IndexShape index_shape(int entry_weights, int index_bits, bool shared_signs) {
    const size_t entries = SPAN / (size_t)entry_weights;
    IndexShape shape = {.high_bits = index_bits - 8 + shared_signs, .high_at = entries / 4};
    shape.signs_at = shape.high_at + entries * (size_t)shape.high_bits / 32;
    shape.lines = shape.signs_at + (shared_signs ? 0 : SPAN / 32);
    return shape;
}

INLINE IndexShape index_shape_of(const Codebook *book) {
    return index_shape(book->entry_weights, book->index_bits, book->shared_signs);
}

/* Within its column's four of a line. */
INLINE size_t byte_of_index(size_t i) {
    return i % 2 * 2 + i / 2 % 2;
}

/* An expanded span: what a class with a table and sub-scales would have stored. */
typedef struct {
    _Alignas(LINE) uint8_t scales[LINE];
    uint8_t sub_scales[MAX_BLOCKS][STRIP];
    uint8_t lines[SPAN / 8][LINE];
} Expanded;

/* A strip's sub-scales, indexes and signs. */
void lowgemm_write_indexes(const Layout *layout, const Decoded from[STRIP], uint8_t *span);

/* The same of one column, and the codes that they stand for. */
void lowgemm_read_indexes(const Layout *layout, const uint8_t *span, size_t lane, Decoded *to);

#endif
