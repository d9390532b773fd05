/* The registers and tiles of sse2. docs/internals/kernels.md explains each. */
#ifndef LOWGEMM_SSE2_SHAPES_H
#define LOWGEMM_SSE2_SHAPES_H

#define LANES 4
#define REGISTERS 16
#define FUSED 0

enum { PANEL_VECTORS = 4, TILE_ROWS = 1, RUN_TILE_ROWS = 1 };
enum { SLAB_HALVES = 2, SHORT_RUNS = 0 };
enum { GEMV_ROWS = 1, GEMV_BATCH = 1, MEMORY_BOUND_ROWS = 0 };
#define FOR_EACH_GEMV_SHAPE(X, name) X(name, 1, 4)
enum { FP32_ROWS = 3, FP32_VECTORS = 4, FP32_DEPTH = 256, FP32_HELD_ROWS = 1 };

#endif
