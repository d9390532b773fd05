/* The one loop of both of attention's products. Many rows multiply a slab of floats. A few would
 * not repay writing one, so they widen the cache's own bytes in registers. */
#ifndef LOWGEMM_PANEL_TILES_H
#define LOWGEMM_PANEL_TILES_H

#include "kernels/loops/cells.h"
#include "kernels/loops/runs.h"

/* The tallest tile, the tallest with registers for a whole panel, and the most that are few. */
enum { TALL_ROWS = FUSED ? 6 : 3, WIDE_ROWS = REGISTERS == 32 ? 6 : 3, FEW_ROWS = FUSED ? 4 : 0 };

/* c = a * panel, or with `rescales`, c = c * rescale + a * panel. */
typedef struct {
    const float *a;
    size_t a_stride, steps; /* a multiple of STEPS */
    Panel panel;
    size_t columns; /* of the panel, that are wanted */
    vfloat *c;
    size_t c_stride;
    const float *rescales;
    Prefetch *ahead;
} PanelProduct;

/* The tile's shorter side stays in registers, and the longer one passes by. */
INLINE void add_step(Source source, Shape shape, const float *const *a, const Cursor *cursor,
                     int step, FloatTile totals) {
    const int held_rows = shape.rows < shape.vectors ? shape.rows : 0;
    const Cursor here = at_step(source, *cursor, step);
    Factor left[TALL_ROWS];
    vfloat right[CELL_VECTORS];
    UNROLLED(r, held_rows) left[r] = load_factor(a[r] + step);
    UNROLLED(v, shape.vectors) {
        right[v] = load_cell(source, &here, shape.vectors, step, v);
        KEEP(right[v]);
        UNROLLED(r, held_rows) totals[r][v] = add_scaled(totals[r][v], left[r], right[v]);
    }
    if (!held_rows)
        TILE(r, v, shape)
            totals[r][v] = add_scaled(totals[r][v], load_factor(a[r] + step), right[v]);
}

INLINE void multiply_panel_tile(Source source, Shape shape, const PanelProduct *product, size_t row,
                                size_t vector) {
    const int elements = STEPS * shape.vectors * LANES;
    const float *a[TALL_ROWS];
    UNROLLED(r, shape.rows) {
        a[r] = r ? a[r - 1] + product->a_stride : product->a + row * product->a_stride;
        KEEP_POINTER(a[r]);
    }
    const float *end = a[0] + product->steps;
    Cursor cursor = cursor_at(source, &product->panel, vector);
    FloatTile totals;
    TILE(r, v, shape) totals[r][v] = splat(0);
    do {
        if (source != SLAB) keep_ahead(product->ahead, source, elements);
        UNROLLED(step, STEPS) add_step(source, shape, a, &cursor, step, totals);
        UNROLLED(r, shape.rows) {
            a[r] += STEPS;
            KEEP_POINTER(a[r]);
        }
        advance(source, &cursor);
    } while (a[0] < end);

    const size_t c_stride = product->c_stride;
    const float *rescales = product->rescales;
    vfloat *c = product->c + row * c_stride + vector;
    if (source >= F16_VALUES || (source == SLAB && rescales))
        UNROLLED(r, shape.rows) {
            const vfloat rescale = splat(rescales[row + (size_t)r]);
            UNROLLED(v, shape.vectors) c[v] = multiply_add(c[v], rescale, totals[r][v]);
            c += c_stride;
            KEEP_POINTER(c);
        }
    else
        UNROLLED(r, shape.rows) {
            UNROLLED(v, shape.vectors) c[v] = totals[r][v];
            c += c_stride;
            KEEP_POINTER(c);
        }
}

/* A tile of that height, from one vector of the panel on. Returns the vectors that it covered. */
INLINE size_t multiply_rows(Source source, int rows, const PanelProduct *product, size_t row,
                            size_t vector) {
    if (rows > (source == SLAB ? TALL_ROWS : FEW_ROWS)) return CELL_VECTORS;
    const int wide_rows =
        source == KEY_BYTES && REGISTERS == 16 ? 1 : WIDE_ROWS; /* for its scales */
    if (rows <= wide_rows && (source != SLAB || product->columns > 2 * LANES)) {
        multiply_panel_tile(source, (Shape){rows, CELL_VECTORS}, product, row, 0);
        return CELL_VECTORS;
    }
    multiply_panel_tile(source, (Shape){rows, 2}, product, row, vector);
    return 2;
}

/* clang-format off */
#define FEW_HEIGHTS(X, source) X(source, 1) X(source, 2) X(source, 3) X(source, 4)
#define FOR_EACH_PANEL_TILE(X)                                                          \
    FEW_HEIGHTS(X, SLAB) X(SLAB, 5) X(SLAB, 6)                                          \
    FEW_HEIGHTS(X, KEY_HALVES) FEW_HEIGHTS(X, KEY_BYTES)                                \
    FEW_HEIGHTS(X, F16_VALUES) FEW_HEIGHTS(X, Q8_0_VALUES) FEW_HEIGHTS(X, Q4_0_VALUES)
/* clang-format on */

#define DEFINE_PANEL_TILE(source, rows)                                                            \
    static size_t multiply_##source##_##rows(const PanelProduct *product, size_t row,              \
                                             size_t vector) {                                      \
        return multiply_rows(source, rows, product, row, vector);                                  \
    }
FOR_EACH_PANEL_TILE(DEFINE_PANEL_TILE)

#define PANEL_TILE_ENTRY(source, rows) [source][rows - 1] = multiply_##source##_##rows,
typedef size_t PanelTile(const PanelProduct *product, size_t row, size_t vector);
static PanelTile *const PANEL_TILES[F32_VALUES + 1][6] = {FOR_EACH_PANEL_TILE(PANEL_TILE_ENTRY)};

INLINE bool has_few_rows_tile(Source source, size_t rows) {
    return FEW_ROWS > 0 && rows < FEW_ROWS + 1 && PANEL_TILES[source][rows - 1];
}

static void multiply_panel(const PanelProduct *product, size_t row, size_t rows) {
    PanelTile *const *tiles = PANEL_TILES[product->panel.source];
    const size_t columns = product->columns;
    /* A slab's tiles keep their loops free of prefetches. */
    bool fetches = product->panel.source == SLAB;
    while (rows) {
        const size_t height = tile_height(rows, TALL_ROWS);
        for (size_t vector = 0; vector * LANES < columns;) {
            if (fetches) {
                UNROLLED(i, 4) fetch_lines(product->ahead, 2);
                fetches = is_behind(product->ahead);
            }
            vector += tiles[height - 1](product, row, vector);
        }
        row += height, rows -= height;
    }
}

#endif
