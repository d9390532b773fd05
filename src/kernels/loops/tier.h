/* Builds a tier's table from the shared loops. Include it last, after the primitives and these:
 *
 *   TIER                                   the table's name
 *   slab_tile()                            the integer tile for many rows
 *   stream_vectors()                       its width for one to four rows: 1, 2 or 4
 *   PANEL_COLUMNS                          a multiple of 16 and of the tiles' widths
 *   FP32_ROWS, FP32_VECTORS, FP32_DEPTH    unless the tier inherits fp32
 *   LUT_ROWS, LUT_VECTORS                  unless the tier inherits lut */
#include "kernels/loops/finish.h"
#include "kernels/loops/int8.h"
#include "kernels/loops/prepare.h"

#ifdef FP32_ROWS
#include "kernels/loops/fp32.h"
#endif
#ifdef LUT_ROWS
#include "kernels/loops/lut.h"
#endif

#define INT8_ENTRY(name, ...) {int8_##name, STREAM_ROWS, MAX_TILE_VECTORS * LANES, PANEL_COLUMNS},

const Kernels TIER = {
    .fused = FUSED,
    .prepare = prepare,
    .finish = finish,
    .int8 = {FOR_EACH_CLASS(INT8_ENTRY)},
#ifdef FP32_ROWS
    .fp32 = {fp32_kernel, 0, 0, PANEL_COLUMNS},
#endif
#ifdef LUT_ROWS
    .lut = {lut_kernel, 0, 0, PANEL_COLUMNS},
#endif
};
