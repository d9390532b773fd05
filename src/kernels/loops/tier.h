/* Builds a tier's table from the shared loops. Include it last, after the primitives and these:
 *
 *   TIER                                   the table's name
 *   INT8_ROWS, INT8_VECTORS                the integer tile over slabs
 *   STREAM_ROWS, STREAM_VECTORS(rows)      the tallest tile that streams; its width: 2 or 4
 *   STREAMED_BATCH                         the most rows for which streams beat slabs
 *   FP32_ROWS, FP32_VECTORS, FP32_DEPTH    unless the tier inherits fp32
 *   LUT_ROWS, LUT_VECTORS                  unless the tier inherits lut */
#include "kernels/loops/finish.h"
#include "kernels/loops/int8.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/write_codes.h"

#ifdef FP32_ROWS
#include "kernels/loops/fp32.h"
#endif
#ifdef LUT_ROWS
#include "kernels/loops/lut.h"
#endif

/* The fewest columns that are both whole strips and whole tiles. */
#define PANEL_COLUMNS(vectors)                                                                     \
    ((size_t)((vectors) % VECTORS_PER_STRIP ? ((vectors) == 3 ? 3 : 1) * STRIP : (vectors)*LANES))

#define INT8_ENTRY(name, ...)                                                                      \
    {int8_##name, STREAMED_BATCH, (size_t)MAX_TILE_VECTORS * LANES, PANEL_COLUMNS(INT8_VECTORS)},

const Kernels TIER = {
    .fused = FUSED,
    .write_codes = write_codes,
    .prepare = prepare,
    .finish = finish,
    .int8 = {FOR_EACH_CLASS(INT8_ENTRY)},
#ifdef FP32_ROWS
    .fp32 = {fp32_kernel, 0, 0, PANEL_COLUMNS(FP32_VECTORS)},
#endif
#ifdef LUT_ROWS
    .lut = {lut_kernel, 0, 0, PANEL_COLUMNS(LUT_VECTORS)},
#endif
};
