/* Packs one span of a strip's codes: the inverse of packed_values(). */
#ifndef LOWGEMM_WRITE_CODES_H
#define LOWGEMM_WRITE_CODES_H

#include "primitives.h"

/* Turns LANES quads of each of LANES columns into vectors that have a column in each lane. */
INLINE void transpose_quads(const Span *columns, size_t first, vint *quads) {
    vint rows[LANES], next[LANES];
    UNROLLED(i, LANES) rows[i] = load_int(columns[i].codes + 4 * first);
    UNROLLED(round, __builtin_ctz(LANES)) {
        UNROLLED(odd, 2)
            UNROLLED(i, LANES / 2)
                next[odd * LANES / 2 + i] = alternate_lanes(rows[2 * i], rows[2 * i + 1], odd);
        UNROLLED(i, LANES) rows[i] = next[i];
    }
    UNROLLED(i, LANES) quads[first + (size_t)i] = rows[i];
}

/* Stores bits [from, from + width) of a chunk's eight quads in `width` lines. */
INLINE void write_field(const vint *quads, int from, int width, uint8_t *lines) {
    const int per_line = 8 / width;
    UNROLLED(line, width) {
        vint word = splat_int(0);
        UNROLLED(i, per_line)
            word |= (quads[line * per_line + i] >> from & field_mask(width)) << i * width;
        store_int(lines + (size_t)line * LINE, word);
    }
}

INLINE void write_chunks(int bits, const vint *quads, size_t chunks, uint8_t *lines) {
    const int low = low_bits_of(bits);
    for (; chunks; chunks--, quads += 8, lines += (size_t)bits * LINE) {
        write_field(quads, 0, low, lines);
        if (bits > low) write_field(quads, low, bits - low, lines + (size_t)low * LINE);
    }
}

static void write_codes(const Span columns[STRIP], int bits, size_t chunks, uint8_t *lines) {
    for (size_t column = 0; column < STRIP; column += LANES, lines += sizeof(vint)) {
        vint quads[SPAN / 4];
        for (size_t first = 0; first < 8 * chunks; first += LANES)
            transpose_quads(columns + column, first, quads);
        switch (bits) {
        case 2: write_chunks(2, quads, chunks, lines); break;
        case 3: write_chunks(3, quads, chunks, lines); break;
        case 4: write_chunks(4, quads, chunks, lines); break;
        case 5: write_chunks(5, quads, chunks, lines); break;
        case 6: write_chunks(6, quads, chunks, lines); break;
        default: write_chunks(8, quads, chunks, lines);
        }
    }
}

#endif
