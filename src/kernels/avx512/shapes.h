/* The registers and tiles of avx512. docs/internals/kernels.md explains each. */
#ifndef LOWGEMM_AVX512_SHAPES_H
#define LOWGEMM_AVX512_SHAPES_H

#define LANES 16
#define REGISTERS 32
#define FUSED 1

enum { PANEL_VECTORS = 2, TILE_ROWS = 4, RUN_TILE_ROWS = 4 };
enum { SLAB_HALVES = 2, SHORT_RUNS = 0 };
enum { GEMV_ROWS = 8, GEMV_BATCH = 24, MEMORY_BOUND_ROWS = 3 };
#define FOR_EACH_GEMV_SHAPE(X, name)                                                               \
    X(name, 8, 2) X(name, 4, 2) X(name, 2, 4) X(name, 1, 4) X(name, 4, 1) X(name, 1, 1)
enum { FP32_ROWS = 6, FP32_VECTORS = 4, FP32_DEPTH = 64, FP32_HELD_ROWS = 1 };
enum { LUT_ROWS = 4, LUT_VECTORS = 4 };

#endif
