/* The registers and tiles of avxvnni. docs/internals/kernels.md explains each. */
#ifndef LOWGEMM_AVXVNNI_SHAPES_H
#define LOWGEMM_AVXVNNI_SHAPES_H

#define LANES 8
#define REGISTERS 16
#define FUSED 1

enum { PANEL_VECTORS = 2, TILE_ROWS = 6, RUN_TILE_ROWS = 3 };
enum { SLAB_HALVES = 1, SHORT_RUNS = 1 };
enum { GEMV_ROWS = 4, GEMV_BATCH = 8, MEMORY_BOUND_ROWS = 2 };
#define FOR_EACH_GEMV_SHAPE(X, name) X(name, 4, 2) X(name, 2, 2) X(name, 1, 4) X(name, 1, 2)

#endif
