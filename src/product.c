/* Cuts a product into parts, and a part into tasks. K is never cut. */
#include "product.h"

#include "float_state.h"

enum {
    ROWS_PER_WEIGHT_READ = 3, /* reading a weight takes about as long as using it this often */
    PARTS_PER_THREAD = 16
};

/* Work is counted in multiply-adds. A thread pays from a few microseconds of it. */
#define WORK_PER_THREAD ((uint64_t)1 << 18)
#define WORK_PER_EXTRA_PART ((uint64_t)1 << 22)
#define WORK_PER_ACTIVATION 32

static size_t prepared_rows(const Product *product) {
    return product->rows * terms_of(product->compute);
}

static size_t span_stride(const Product *product) {
    return prepared_rows(product) * prepared_span_bytes(product->compute);
}

static bool has_ranges(const Product *product) {
    return product->compute == LOWGEMM_COMPUTE_INT8_ROW;
}

/* The last tile reads past the last row: into the next span's rows, or after the last into this. */
enum { PADDING_BYTES = (ROW_STEP - 1) * sizeof(Int8Span) };

/* The spans, the padding, then int8_row's ranges. */
static size_t padding_at(const Product *product) {
    return product->weights->layout.spans * span_stride(product);
}

static size_t ranges_at(const Product *product) {
    return padding_at(product) + PADDING_BYTES;
}

static uint64_t bytes_of_rows(const Product *product) {
    uint64_t row_bytes = (uint64_t)product->weights->layout.spans * terms_of(product->compute) *
                         prepared_span_bytes(product->compute);
    return product->rows * (row_bytes + (has_ranges(product) ? sizeof(RowRange) : 0));
}

uint64_t lowgemm_prepared_bytes(const Product *product) {
    return bytes_of_rows(product) + PADDING_BYTES;
}

Product lowgemm_fewer_rows(const Product *product, size_t rows) {
    const lowgemm_weights *weights = product->weights;
    if (rows == product->rows) return *product;
    return (Product){
        weights,
        lowgemm_find_kernel(weights->tier, weights->layout.class_id, product->compute, rows),
        product->compute, rows};
}

/* A multiple of the threads where the work allows, so that even a static split is even. */
static size_t parts_for(uint64_t work, size_t most, size_t threads) {
    if (threads == 1) return 1;
    if (work / WORK_PER_THREAD < most) most = (size_t)(work / WORK_PER_THREAD);
    if (most <= threads) return larger(most, 1);
    uint64_t each = work / WORK_PER_EXTRA_PART / threads;
    size_t per_thread = each < PARTS_PER_THREAD ? (size_t)each : PARTS_PER_THREAD;
    return threads * larger(smaller(per_thread, most / threads), 1);
}

static uint64_t prepare_work(const Product *product) {
    return bytes_of_rows(product) / 2 * WORK_PER_ACTIVATION;
}

static uint64_t multiply_work(const Product *product) {
    const Layout *layout = &product->weights->layout;
    uint64_t rows = smaller(prepared_rows(product), (size_t)1 << 20) + ROWS_PER_WEIGHT_READ;
    return rows * layout->n * layout->k;
}

uint64_t lowgemm_work(const Product *product) {
    return prepare_work(product) + multiply_work(product);
}

size_t lowgemm_prepare_parts(const Product *product, size_t threads) {
    return parts_for(prepare_work(product), product->rows, threads);
}

size_t lowgemm_task_rows(const Product *product) {
    const Kernel *kernel = product->kernel;
    if (!kernel->task_columns) return kernel->most_rows;
    return TASK_TOTALS / kernel->task_columns / ROW_STEP * ROW_STEP;
}

/* The output as a grid of cells, which parts take in row-major order. */
typedef struct {
    size_t cell_rows, cell_strips; /* the rows are prepared ones */
    size_t down, across;
} Grid;

/* Cells are as tall as a task, unless there would be fewer than `wanted`. */
static Grid grid_of(const Product *product, size_t wanted) {
    size_t rows = prepared_rows(product);
    Grid grid = {
        .cell_rows = rows, .cell_strips = product->kernel->tile_columns / STRIP, .down = 1};
    grid.across = divide_up(product->weights->layout.n, grid.cell_strips * STRIP);
    if (rows <= ROW_STEP || !product->kernel->task_columns) return grid;
    size_t down = larger(divide_up(rows, lowgemm_task_rows(product)),
                         divide_up(smaller(wanted, rows), grid.across));
    grid.cell_rows = round_up(divide_up(rows, down), ROW_STEP);
    grid.down = divide_up(rows, grid.cell_rows);
    return grid;
}

size_t lowgemm_multiply_parts(const Product *product, size_t threads) {
    if (threads == 1 || product->rows == 0) return 1;
    /* Shorter cells unpack the weights more often, so ask for only enough of them to balance. */
    Grid grid = grid_of(product, 4 * threads);
    return parts_for(multiply_work(product), grid.down * grid.across, threads);
}

void lowgemm_prepare_part(const Product *product, const lowgemm_input *x, size_t first_row,
                          uint8_t *prepared, size_t part, size_t parts) {
    const lowgemm_weights *weights = product->weights;
    RowRange *ranges = (RowRange *)(void *)(prepared + ranges_at(product));
    RowJob job = {.layout = &weights->layout,
                  .order = weights->order,
                  .type = x->type,
                  .compute = product->compute,
                  .arrange = product->kernel->arrange,
                  .span_stride = span_stride(product)};
    /* Nothing is made of the padding, but stray subnormals in it would be slow. */
    if (part == 0 && prepared_rows(product) > 2)
        memset(prepared + padding_at(product), 0, PADDING_BYTES);
    size_t end = part_start(product->rows, part + 1, parts);
    FloatState caller = enter_default_float_state();
    for (size_t row = part_start(product->rows, part, parts); row < end; row++) {
        size_t x_row = first_row + row;
        job.x = x->row_list ? x->row_list[x_row]
                            : (const uint8_t *)x->data + x_row * x->stride * size_of_type(x->type);
        job.prepared =
            prepared + row * terms_of(product->compute) * prepared_span_bytes(product->compute);
        job.range = has_ranges(product) ? &ranges[row] : NULL;
        if (job.range && x->type == LOWGEMM_I8)
            *job.range = (RowRange){x->row_scales[x_row], (float)x->row_zero_points[x_row]};
        weights->tier->kernels->prepare(&job);
    }
    restore_float_state(caller);
}

typedef struct {
    const Product *product;
    const uint8_t *prepared;
    const lowgemm_output *y;
    size_t first_row;
} Work;

/* Prepared rows [row, row + rows) of strips [strip, strip + strips). */
static void run_task(const Work *work, size_t row, size_t rows, size_t strip, size_t strips) {
    const Product *product = work->product;
    const lowgemm_weights *weights = product->weights;
    _Alignas(LINE) float totals[TASK_TOTALS];
    product->kernel->run(
        &(Task){.layout = &weights->layout,
                .packed = weights->packed + strip * weights->layout.strip_bytes,
                .strips = strips,
                .prepared = work->prepared + row * prepared_span_bytes(product->compute),
                .span_stride = span_stride(product),
                .rows = rows,
                .totals = totals});
    size_t terms = terms_of(product->compute), column = strip * STRIP;
    const RowRange *ranges = (const RowRange *)(const void *)(work->prepared + ranges_at(product));
    weights->tier->kernels->finish(
        &(Epilogue){.totals = totals,
                    .totals_stride = strips * STRIP,
                    .terms = terms,
                    .ranges = has_ranges(product) ? ranges + row : NULL,
                    .column_sums = weights->column_sums,
                    .y = work->y,
                    .first_row = work->first_row + row / terms,
                    .rows = rows / terms,
                    .first_column = column,
                    .columns = smaller(strips * STRIP, weights->layout.n - column)});
}

void lowgemm_multiply_part(const Product *product, const uint8_t *prepared, const lowgemm_output *y,
                           size_t first_row, size_t part, size_t parts) {
    if (product->rows == 0) return;
    Work work = {product, prepared, y, first_row};
    Grid grid = grid_of(product, parts);
    size_t all_strips = divide_up(product->weights->layout.n, STRIP);
    size_t columns = product->kernel->task_columns;
    if (!columns) columns = TASK_TOTALS / grid.cell_rows;
    size_t widest = columns / (grid.cell_strips * STRIP);
    size_t end = part_start(grid.down * grid.across, part + 1, parts);
    FloatState caller = enter_default_float_state();
    for (size_t cell = part_start(grid.down * grid.across, part, parts), cells; cell < end;
         cell += cells) {
        size_t row = cell / grid.across * grid.cell_rows, across = cell % grid.across;
        size_t strip = across * grid.cell_strips;
        cells = smaller(smaller(widest, end - cell), grid.across - across);
        run_task(&work, row, smaller(grid.cell_rows, prepared_rows(product) - row), strip,
                 smaller(cells * grid.cell_strips, all_strips - strip));
    }
    restore_float_state(caller);
}
