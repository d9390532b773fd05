/* Attention's products in words for the few rows of generation. They round the cache in registers,
 * beside the multiplications, and transpose nothing. */
#ifndef LOWGEMM_WORD_STREAMS_H
#define LOWGEMM_WORD_STREAMS_H

#include "kernels/loops/word_cells.h"
#include "kernels/loops/word_tiles.h"

enum { STREAM_ROWS = 4, STREAM_KEYS = REGISTERS == 32 ? 4 : 2 };

/* Scores for LANES keys of the batch. Each pair of a row and a key has a vector of partial sums. */
INLINE void stream_keys(lowgemm_type type, int rows, const WordProduct *product, const Rounding *k,
                        size_t row, size_t first) {
    const Shape shape = {rows, STREAM_KEYS};
    const int vectors = unit_vectors(type);
    const size_t size = k->batch.size, units = divide_up(size, (size_t)vectors * WORDS_PER_VECTOR);
    const int16_t *q[STREAM_ROWS];
    UNROLLED(r, rows) q[r] = product->a + (row + (size_t)r) * product->a_stride;
    vint partial[STREAM_ROWS][LANES];
    ROLLED_FOR(size_t lane = 0; lane < LANES; lane += STREAM_KEYS) {
        const size_t key = first + lane;
        fetch_bytes(k->ahead, product->pace);
        const uint8_t *keys[STREAM_KEYS];
        UNROLLED(j, STREAM_KEYS)
            keys[j] = k->batch.base + k->batch.offsets[key % KEY_BATCH + (size_t)j];
        IntTile sums;
        TILE(r, j, shape) sums[r][j] = splat_int(0);
        size_t unit = 0;
        do {
            vint words[STREAM_KEYS][BLOCK_VECTORS];
            TILE(j, v, ((Shape){STREAM_KEYS, vectors}))
                words[j][v] = key_words(type, k, keys[j], key + (size_t)j, unit, v, size);
            TILE(v, r, ((Shape){vectors, rows})) {
                vint query =
                    load_int(q[r] + (unit * (size_t)vectors + (size_t)v) * WORDS_PER_VECTOR);
                KEEP(query);
                UNROLLED(j, STREAM_KEYS)
                    sums[r][j] = add_word_products(sums[r][j], query, words[j][v]);
            }
        } while (++unit < units);
        TILE(r, j, shape) partial[r][lane + (size_t)j] = sums[r][j];
    }
    UNROLLED(r, rows)
        product->c[(row + (size_t)r) * product->c_stride + first / LANES] =
            to_float(fold_each(INT_SUM, partial[r])) *
            (k->steps[first / LANES] * product->row_steps[row + (size_t)r]);
}

/* Sums for 2 * LANES columns. */
INLINE void stream_values(lowgemm_type type, int rows, const WordProduct *product,
                          const Rounding *v, size_t row, size_t column) {
    const Shape shape = {rows, 2};
    const int16_t *weights = product->a + row * WEIGHT_STRIDE;
    const Cells cells = *v->cells;
    IntTile sums;
    TILE(r, i, shape) sums[r][i] = splat_int(0);
    for (size_t batch = 0; batch < v->keys; batch += KEY_BATCH) {
        fetch_bytes(v->ahead, product->pace);
        ROLLED_FOR(size_t first = batch; first < batch + KEY_BATCH; first += 4)
            UNROLLED(pair, 2) {
                const size_t key = first + 2 * (size_t)pair;
                const uint8_t *const two[2] = {cells.base + cells.offsets[key],
                                               cells.base + cells.offsets[key + 1]};
                vint pairs[2];
                value_pairs(type, v, two, key, column / KV_BLOCK, (int)(column % KV_BLOCK), 2,
                            pairs);
                TILE(r, i, shape)
                    sums[r][i] =
                        add_pair_products(sums[r][i], pairs[i], weights + r * WEIGHT_STRIDE + key);
            }
    }
    store_word_tile(shape, product, row, column / LANES, sums);
}

typedef void Stream(const WordProduct *product, const Rounding *rounding, size_t row, size_t at);

/* clang-format off */
#define STREAM_HEIGHTS(X, loop, type) X(loop, type, 1) X(loop, type, 2) X(loop, type, 3) X(loop, type, 4)
#define KEY_STREAMS(X) \
    STREAM_HEIGHTS(X, keys, F32) STREAM_HEIGHTS(X, keys, Q8_0) STREAM_HEIGHTS(X, keys, Q4_0)
#define VALUE_STREAMS(X) \
    STREAM_HEIGHTS(X, values, F16) STREAM_HEIGHTS(X, values, Q8_0) STREAM_HEIGHTS(X, values, Q4_0)
/* clang-format on */

#define DEFINE_STREAM(loop, type, rows)                                                            \
    static void stream_##type##_##loop##_##rows(const WordProduct *product,                        \
                                                const Rounding *rounding, size_t row, size_t at) { \
        stream_##loop(LOWGEMM_##type, rows, product, rounding, row, at);                           \
    }
KEY_STREAMS(DEFINE_STREAM)
VALUE_STREAMS(DEFINE_STREAM)

/* For the common types alone. The others take the loops of many rows. */
#define STREAM_ENTRY(loop, type, rows) [LOWGEMM_##type][rows - 1] = stream_##type##_##loop##_##rows,
static Stream *const STREAMS[CACHES][LOWGEMM_F8_E4M3 + 1][STREAM_ROWS] = {
    {KEY_STREAMS(STREAM_ENTRY)}, {VALUE_STREAMS(STREAM_ENTRY)}};

INLINE void stream_runs(Stream *const streams[STREAM_ROWS], const WordProduct *product,
                        const Rounding *rounding, const Runs *runs, size_t at) {
    for (size_t i = 0; i < runs->count; i++)
        for (size_t row = runs->list[i].first, end = row + runs->list[i].rows; row < end;) {
            const size_t height = tile_height(end - row, STREAM_ROWS);
            streams[height - 1](product, rounding, row, at);
            row += height;
        }
}

#endif
