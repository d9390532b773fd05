/* Packs one span of a strip's codes: the inverse of packed_values(). */
#ifndef LOWGEMM_WRITE_CODES_H
#define LOWGEMM_WRITE_CODES_H

#include "primitives.h"

/* Turns LANES quads of each of LANES columns into vectors that have a column in each lane. */
INLINE void transpose_quads(const Decoded *columns, size_t first, vint *quads) {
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

INLINE void write_chunks(int bits, const vint *quads, size_t chunks, uint8_t *lines) {
    for (; chunks; chunks--, quads += 8, lines += (size_t)bits * LINE) {
        vint line = splat_int(0);
        UNROLLED(quad, 8) {
            const QuadField f = field_of(bits, quad);
            line |= (quads[quad] & field_mask(f.width)) << f.shift;
            if (f.shift + bits < 8) continue;
            store_int(lines + f.at, line);
            line =
                f.width < bits ? quads[quad] >> f.width & field_mask(bits - f.width) : splat_int(0);
        }
    }
}

static void write_codes(const Decoded columns[STRIP], int bits, size_t chunks, uint8_t *lines) {
    for (size_t column = 0; column < STRIP; column += LANES, lines += sizeof(vint)) {
        vint quads[SPAN / 4];
        for (size_t first = 0; first < 8 * chunks; first += LANES)
            transpose_quads(columns + column, first, quads);
        switch (bits) {
        case 1: write_chunks(1, quads, chunks, lines); break;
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
