/* Where a sheet's keys and values lie, and which memory to prefetch while a head works on them. */
#ifndef LOWGEMM_ATTENTION_CELLS_H
#define LOWGEMM_ATTENTION_CELLS_H

#include "attention/problem.h"

/* Some kv heads of one batch. */
typedef struct {
    size_t batch, first, count;
} Heads;

/* A sheet's cells in k and in v, from the start of a head. */
typedef struct {
    size_t of[CACHES][SHEET];
} Offsets;

/* A key that does not exist gets the first cell, which no row will see there. */
void lowgemm_find_cells(const Problem *p, size_t batch, size_t first_key, Offsets *offsets);

/* The room that lowgemm_cells_of() needs, for heads that are no multiple of HEAD_STEP. */
size_t lowgemm_padding_bytes(const Problem *p, int cache);

/* Copies rows that the kernels would read past into `padding`, and fills them up with zeros. */
Cells lowgemm_cells_of(const Problem *p, int cache, Heads heads, size_t head,
                       const Offsets *offsets, uint8_t *padding);

/* What to prefetch during one head's turn at a sheet. `next` is NULL unless a sheet follows. */
void lowgemm_find_ahead(const Problem *p, Heads heads, size_t head, const Offsets *now,
                        const Offsets *next, Stretches ahead[CACHES]);

#endif
