/* The registers and tiles of avx2. docs/internals/kernels.md explains each. */
#ifndef LOWGEMM_AVX2_SHAPES_H
#define LOWGEMM_AVX2_SHAPES_H

#define LANES 8
#define REGISTERS 16
#define FUSED 1

enum { PANEL_VECTORS = 2, TILE_ROWS = 6, RUN_TILE_ROWS = 4 };
enum { SLAB_HALVES = 2, SHORT_RUNS = 0 };
enum { GEMV_ROWS = 4, GEMV_BATCH = 12, MEMORY_BOUND_ROWS = 2 };
#define FOR_EACH_GEMV_SHAPE(X, name) X(name, 4, 2) X(name, 2, 2) X(name, 1, 4) X(name, 1, 2)
enum { FP32_ROWS = 6, FP32_VECTORS = 2, FP32_DEPTH = 256, FP32_HELD_ROWS = 4 };
enum { LUT_ROWS = 4, LUT_VECTORS = 4 };

#endif
