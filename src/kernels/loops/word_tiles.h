/* Attention's products in words. */
#ifndef LOWGEMM_WORD_TILES_H
#define LOWGEMM_WORD_TILES_H

#include "kernels/loops/cells.h"
#include "kernels/loops/fold.h"
#include "kernels/loops/runs.h"

/* The tallest tile, and the tallest with registers for a whole panel. */
enum { TALL_WORD_ROWS = 6, WIDE_WORD_ROWS = REGISTERS == 32 ? 6 : 2, PAIRS_AT_ONCE = 4 };

/* A row's weights take the place of its scores. */
enum { WEIGHT_STRIDE = SHEET * sizeof(float) / sizeof(int16_t) };

/* Scores: c = a * panel * steps. With `rescales`, sums: c = c * rescale + a * panel * row step. */
typedef struct {
    const int16_t *a;
    size_t a_stride, pairs; /* a multiple of PAIRS_AT_ONCE */
    const vint *panel;      /* [strip][pairs][STRIP] */
    size_t strip_stride;
    size_t columns; /* of the panel, that are wanted */
    vfloat *c;
    size_t c_stride;
    const float *row_steps, *rescales;
    const vfloat *column_steps;
    Prefetch *ahead;
    size_t pace; /* the bytes to prefetch for each vector of a tile, or each turn of a stream */
} WordProduct;

INLINE void store_word_tile(Shape shape, const WordProduct *product, size_t row, size_t vector,
                            IntTile sums) {
    const size_t c_stride = product->c_stride;
    const float *row_steps = product->row_steps + row, *rescales = product->rescales;
    vfloat *c = product->c + row * c_stride + vector;
    if (rescales)
        UNROLLED(r, shape.rows) {
            const vfloat step = splat(row_steps[r]), rescale = splat(rescales[row + (size_t)r]);
            UNROLLED(v, shape.vectors)
                c[v] = multiply_add(to_float(sums[r][v]), step, c[v] * rescale);
            c += c_stride;
            KEEP_POINTER(c);
        }
    else
        UNROLLED(r, shape.rows) {
            const vfloat step = splat(row_steps[r]), *columns = product->column_steps + vector;
            UNROLLED(v, shape.vectors) c[v] = to_float(sums[r][v]) * (columns[v] * step);
            c += c_stride;
            KEEP_POINTER(c);
        }
}

INLINE void multiply_word_tile(Shape shape, const WordProduct *product, size_t row, size_t vector) {
    const int16_t *a[TALL_WORD_ROWS];
    UNROLLED(r, shape.rows) {
        a[r] = r ? a[r - 1] + product->a_stride : product->a + row * product->a_stride;
        KEEP_POINTER(a[r]);
    }
    const vint *strips[CELL_VECTORS];
    const int strip_count = (shape.vectors + VECTORS_PER_STRIP - 1) / VECTORS_PER_STRIP;
    UNROLLED(s, strip_count)
        strips[s] = product->panel +
                    (vector / VECTORS_PER_STRIP + (size_t)s) * product->strip_stride +
                    vector % VECTORS_PER_STRIP;
    const size_t end = 2 * product->pairs;
    IntTile sums;
    TILE(r, v, shape) sums[r][v] = splat_int(0);
    size_t word = 0;
    do {
        UNROLLED(pair, PAIRS_AT_ONCE) {
            vint right[CELL_VECTORS];
            UNROLLED(v, shape.vectors) {
                right[v] =
                    strips[v / VECTORS_PER_STRIP][pair * VECTORS_PER_STRIP + v % VECTORS_PER_STRIP];
                KEEP(right[v]);
            }
            TILE(r, v, shape)
                sums[r][v] = add_pair_products(sums[r][v], right[v], a[r] + word + 2 * pair);
        }
        UNROLLED(s, strip_count) strips[s] += PAIRS_AT_ONCE * (size_t)VECTORS_PER_STRIP;
        word += 2 * (size_t)PAIRS_AT_ONCE;
    } while (word < end);
    store_word_tile(shape, product, row, vector, sums);
}

INLINE void multiply_word_rows(int rows, const WordProduct *product, size_t row) {
    if (rows <= WIDE_WORD_ROWS && product->columns > 2 * LANES) {
        fetch_bytes(product->ahead, CELL_VECTORS * product->pace);
        multiply_word_tile((Shape){rows, CELL_VECTORS}, product, row, 0);
        return;
    }
    ROLLED_FOR(size_t vector = 0; vector * LANES < product->columns; vector += 2) {
        fetch_bytes(product->ahead, 2 * product->pace);
        multiply_word_tile((Shape){rows, 2}, product, row, vector);
    }
}

#define DEFINE_WORD_TILE(rows)                                                                     \
    static void multiply_words_##rows(const WordProduct *product, size_t row) {                    \
        multiply_word_rows(rows, product, row);                                                    \
    }
#define WORD_TILE_ENTRY(rows) multiply_words_##rows,
#define FOR_EACH_WORD_TILE(X) X(1) X(2) X(3) X(4) X(5) X(6)
FOR_EACH_WORD_TILE(DEFINE_WORD_TILE)

static void multiply_words(const WordProduct *product, const Runs *runs) {
    static void (*const TILES[])(const WordProduct *,
                                 size_t) = {FOR_EACH_WORD_TILE(WORD_TILE_ENTRY)};
    for (size_t i = 0; i < runs->count; i++)
        for (size_t row = runs->list[i].first, end = row + runs->list[i].rows; row < end;) {
            const size_t height = tile_height(end - row, TALL_WORD_ROWS);
            TILES[height - 1](product, row);
            row += height;
        }
}

/* Gives each of LANES keys a lane, in one vector of a panel. */
static void transpose_words(const vint *keys, size_t vectors, vint *panel) {
    size_t offsets[LANES];
    UNROLLED(key, LANES) offsets[key] = (size_t)key * sizeof(vint);
    for (size_t v = 0; v < vectors; v++, keys += LANES)
        UNROLLED(piece, LANES / 4) {
            vint four[4];
            transpose_lanes((const uint8_t *)keys + piece * PIECE_BYTES, offsets, four);
            UNROLLED(i, 4) panel[i * VECTORS_PER_STRIP] = as_pairs(four[i]);
            panel += 4 * (size_t)VECTORS_PER_STRIP;
        }
}

#endif
