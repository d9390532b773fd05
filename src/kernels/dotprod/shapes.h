/* The registers and tiles of dotprod. docs/internals/kernels.md explains each. */
#ifndef LOWGEMM_DOTPROD_SHAPES_H
#define LOWGEMM_DOTPROD_SHAPES_H

#define LANES 4
#define REGISTERS 32
#define FUSED 1

enum { PANEL_VECTORS = 4, TILE_ROWS = 4, RUN_TILE_ROWS = 2 };
enum { SLAB_HALVES = 1, SHORT_RUNS = 0 };
enum { GEMV_ROWS = 4, GEMV_BATCH = 4, MEMORY_BOUND_ROWS = 0 };
#define FOR_EACH_GEMV_SHAPE(X, name) X(name, 4, 2) X(name, 2, 4) X(name, 1, 4)

#endif
