/* The registers and tiles of avx512vnni. docs/internals/kernels.md explains each. */
#ifndef LOWGEMM_AVX512VNNI_SHAPES_H
#define LOWGEMM_AVX512VNNI_SHAPES_H

#define LANES 16
#define REGISTERS 32
#define FUSED 1

enum { PANEL_VECTORS = 4, TILE_ROWS = 6, RUN_TILE_ROWS = 3 };
enum { SLAB_HALVES = 1, SHORT_RUNS = 1 };
enum { GEMV_ROWS = 8, GEMV_BATCH = 16, MEMORY_BOUND_ROWS = 6 };
#define FOR_EACH_GEMV_SHAPE(X, name)                                                               \
    X(name, 8, 2) X(name, 4, 2) X(name, 2, 4) X(name, 1, 4) X(name, 4, 1) X(name, 1, 1)

#endif
