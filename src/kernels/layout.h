/* The packed layout, which is the same for every tier. It is private: see LAYOUT_VERSION.
 *
 * A weight row is an output column. Columns are cut into strips of 16, and K into spans: as many
 * whole blocks as fit in 256. A strip is one run of memory, span after span, and a span is
 *
 *     scales       [block][16 columns]      in the source's own type
 *     offsets      [block][16 columns]      if stored; bit-packed ones share a byte among blocks
 *     sub-scales   [sub-block][16 columns]  bytes, if the class has them; then the sub-minimums
 *     codes        [line][16 columns][4]    `bits` lines of 64 bytes for every 32 k
 *
 * Byte j of a column's four holds k = 4 * quad + j, for consecutive quads from the low bits up:
 *
 *     4 bits, line 0:   | k0 k4 | k1 k5 | k2 k6 | k3 k7 |   next column ...
 *
 * So a shift and a mask give a vector with one column in each 32-bit lane and four consecutive k
 * in the lane's bytes. A code of 3, 5 or 6 bits that does not fit goes on in the next line's byte.
 * Types with a codebook store indexes instead: see kernels/codebooks.h.
 */
#ifndef LOWGEMM_LAYOUT_H
#define LOWGEMM_LAYOUT_H

#include "base/numbers.h"
#include "kernels/classes.h"

enum { STRIP = 16, SPAN = 256, MAX_BLOCKS = SPAN / 16 };

/* Of k within a span. */
typedef struct {
    size_t first, end;
} Range;

/* How scales and offsets are stored. */
typedef enum {
    STORED_CONSTANT, /* offsets: not at all */
    STORED_PACKED,   /* offsets: integers as wide as the codes */
    STORED_EXPONENT, /* scales: a byte e for 2^(e - 128) */
    STORED_F32,
    STORED_F16,
    STORED_BF16,
    STORED_E4M3 /* scales: half of a positive 8-bit float, which has no NaN */
} Storage;

INLINE Storage storage_of_type(lowgemm_type type) {
    return type == LOWGEMM_PACKED ? STORED_PACKED : (Storage)(STORED_F32 + (int)type);
}

INLINE lowgemm_type type_of_storage(Storage storage) {
    const bool is_float = storage >= STORED_F32 && storage <= STORED_BF16;
    return is_float ? (lowgemm_type)(storage - STORED_F32) : LOWGEMM_PACKED;
}

/* How a class that is not plain stores its numbers. Its loops then need no branch for them. */
INLINE Storage fixed_scales(const Class *c) {
    if (!has_table(c) || c->value_bits != 5) return STORED_F16;
    return c->block == 16 ? STORED_E4M3 : STORED_EXPONENT;
}

INLINE Storage fixed_offsets(const Class *c) {
    return has_minimum(c) ? STORED_F16 : STORED_CONSTANT;
}

typedef struct Codebook Codebook;

/* What a format says about its weights. */
typedef struct {
    int bits;
    Scaling scaling;
    int block, sub_block;
    int scale_shift; /* up to 2 bits in blocks of 32: 2^this blocks share one stored scale */
    Storage scales, offsets;
    int constant_offset;
    const uint8_t *table;     /* 16 unsigned values, or NULL */
    const Codebook *codebook; /* or NULL */
} Encoding;

typedef struct {
    size_t k, blocks, scales;             /* k includes the padding */
    size_t offsets_at, subs_at, codes_at; /* in bytes from the span's start */
    size_t bytes;
} SpanShape;

typedef struct {
    Encoding encoding;
    ClassId class_id;
    size_t n, k;
    size_t spans, strip_bytes;
    SpanShape full, last;
    /* Float weights are not packed, and have no class. For all others these are 0. */
    size_t row_bytes;
    lowgemm_type float_type;
} Layout;

INLINE const SpanShape *shape_of_span(const Layout *layout, size_t span) {
    return span + 1 < layout->spans ? &layout->full : &layout->last;
}

INLINE size_t span_start(const Layout *layout, size_t strip, size_t span) {
    return strip * layout->strip_bytes + span * layout->full.bytes;
}

/* The lowest `width` bits of each of a column's four bytes. */
INLINE uint32_t field_mask(int width) {
    return 0x01010101U * ((1U << width) - 1);
}

/* Where the codes of a quad start, and how many of their bits are in that line. */
typedef struct {
    size_t at;
    int shift, width;
} QuadField;

INLINE QuadField field_of(int bits, int quad) {
    const int shift = quad * bits % 8;
    return (QuadField){(size_t)(quad * bits / 8) * LINE, shift,
                       shift + bits > 8 ? 8 - shift : bits};
}

/* The span's k without the padding. */
INLINE size_t real_k_of_span(const Layout *layout, size_t span) {
    return smaller(layout->full.k, layout->k - span * layout->full.k);
}

INLINE size_t sub_blocks_of(const Class *c) {
    return c->sub_block ? SPAN / (size_t)c->sub_block : 0;
}

INLINE size_t stored_size(Storage storage) {
    return storage == STORED_CONSTANT ? 0 : size_of_type(type_of_storage(storage));
}

/* One span of one column, unpacked: what formats decode into, and what portable code reads. */
typedef struct {
    uint8_t codes[SPAN];
    uint32_t scales[MAX_BLOCKS], offsets[MAX_BLOCKS]; /* raw bits */
    int8_t sub_scales[MAX_BLOCKS];
    uint8_t sub_minimums[MAX_BLOCKS];
    /* With a codebook, formats give these in place of codes. A sign bit of 1 is a minus. */
    uint16_t indexes[SPAN / 4];
    uint8_t signs[SPAN / 8];
} Decoded;

/* False if no class fits the encoding. */
bool lowgemm_plan_layout(const Encoding *encoding, size_t n, size_t k, Layout *layout);

/* Writes all of a strip's span but its codes or indexes. */
void lowgemm_write_numbers(const Layout *layout, const SpanShape *shape, const Decoded from[STRIP],
                           uint8_t *span);
void lowgemm_read_span(const Layout *layout, const uint8_t *packed, size_t column, size_t span,
                       Decoded *to);

/* The weights of an unpacked span, rounded as the source format's reference rounds them. */
void lowgemm_dequantize_span(const Layout *layout, const Decoded *span, size_t count,
                             float *weights);

static inline int value_of(const Encoding *encoding, uint8_t code) {
    return encoding->table ? encoding->table[code] : code;
}

float lowgemm_scale_of(const Encoding *encoding, const Decoded *span, size_t block);

static inline float offset_of(const Encoding *encoding, const Decoded *span, size_t block) {
    if (encoding->offsets == STORED_CONSTANT) return (float)encoding->constant_offset;
    if (encoding->offsets == STORED_PACKED) return (float)span->offsets[block];
    return float_from_raw(span->offsets[block], type_of_storage(encoding->offsets));
}

#endif
