/* Transposes a panel of attention's keys, so that each has a lane. */
#ifndef LOWGEMM_TRANSPOSE_H
#define LOWGEMM_TRANSPOSE_H

#include "kernels/loops/cells.h"

/* What transpose_f16() takes. More keys would not share the L1 cache, where a host's stride of 2 or
 * 4 KiB puts them all in one or two sets. */
enum { F16_KEYS = LANES == 16 ? 16 : 8, F16_ELEMENTS = LANES == 4 ? 8 : 16 };

INLINE void transpose_f16(const uint8_t *at, const size_t *offsets, uint16_t (*to)[CELL_PANEL]) {
    vint words[8], zipped[8];
    UNROLLED(i, 8) {
        words[i] = load_halves(at, offsets + i);
        KEEP(words[i]);
    }
    UNROLLED(round, 3) {
        UNROLLED(i, 8) zipped[i] = zip_words(words[i / 2], words[i / 2 + 4], i % 2);
        UNROLLED(i, 8) words[i] = zipped[i];
    }
    UNROLLED(i, 8)
        UNROLLED(piece, LANES / 4)
            store_piece(&to[i + piece % 2 * 8][piece / 2 * 8], words[i], piece);
}

INLINE void transpose_floats(lowgemm_type type, const uint8_t *at, const size_t *offsets,
                             vint *to) {
    vint words[4];
    transpose_lanes(at, offsets, words);
    if (type == LOWGEMM_F32)
        UNROLLED(i, 4) to[i * CELL_VECTORS] = words[i];
    else
        UNROLLED(i, 8)
            to[i * CELL_VECTORS] = i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16;
}

INLINE void transpose_block(lowgemm_type type, const uint8_t *at, const size_t *offsets,
                            ByteKeys *to, size_t v) {
    const bool bytes = type == LOWGEMM_Q8_0;
    vint quads[4];
    uint16_t scales[LANES];
    transpose_lanes(at, offsets, quads);
    store_u16(scales, quads[0] & 0xffff);
    to->scales[v] = load_f16(scales);
    to->offsets[v] = to->scales[v] * (bytes ? -128.0f : -8.0f);
    UNROLLED(half, 2) {
        if (bytes || !half) transpose_lanes(at + SCALE_BYTES + half * PIECE_BYTES, offsets, quads);
        UNROLLED(quad, 4)
            to->quads[4 * half + quad][v] =
                bytes ? quads[quad] ^ 0x80808080 : quads[quad] >> 4 * half & 0x0f0f0f0f;
    }
}

INLINE Source source_of_keys(lowgemm_type type) {
    return is_quantized(type) ? KEY_BYTES : type == LOWGEMM_F16 ? KEY_HALVES : SLAB;
}

INLINE void transpose_keys_of(lowgemm_type type, const Cells *k, size_t first_key, vint *room,
                              Prefetch *ahead) {
    const size_t step = is_quantized(type)    ? KV_BLOCK
                        : type == LOWGEMM_F16 ? F16_ELEMENTS
                                              : PIECE_BYTES / size_of_type(type);
    const size_t keys = type == LOWGEMM_F16 ? F16_KEYS : LANES, size = k->size;
    for (size_t key = 0; key < CELL_PANEL; key += keys) {
        const uint8_t *at = k->base;
        size_t offsets[16];
        UNROLLED(i, (int)keys) offsets[i] = k->offsets[first_key + key + (size_t)i];
        for (size_t i = 0; i < size; i += step, at += cell_bytes(type, step)) {
            KEEP_POINTER(at);
            if (is_quantized(type))
                transpose_block(type, at, offsets, (ByteKeys *)room + i / step, key / LANES);
            else if (type == LOWGEMM_F16)
                transpose_f16(at, offsets, (void *)((uint16_t *)room + i * CELL_PANEL + key));
            else
                transpose_floats(type, at, offsets, room + i * CELL_VECTORS + key / LANES);
            keep_ahead(ahead, source_of_keys(type), (int)(step * keys));
        }
    }
}

APART Panel transpose_keys(const Cells *k, size_t first_key, vint *room, Prefetch *ahead) {
    switch (k->type) {
    case LOWGEMM_F32: transpose_keys_of(LOWGEMM_F32, k, first_key, room, ahead); break;
    case LOWGEMM_F16: transpose_keys_of(LOWGEMM_F16, k, first_key, room, ahead); break;
    case LOWGEMM_BF16: transpose_keys_of(LOWGEMM_BF16, k, first_key, room, ahead); break;
    case LOWGEMM_Q8_0: transpose_keys_of(LOWGEMM_Q8_0, k, first_key, room, ahead); break;
    default: transpose_keys_of(LOWGEMM_Q4_0, k, first_key, room, ahead);
    }
    return (Panel){.source = source_of_keys(k->type), .base = (const uint8_t *)room};
}

#endif
