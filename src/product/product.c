/* Cuts a product into parts, and a part into tasks. K is never cut. */
#include "product/product.h"

#include "base/errors.h"
#include "job/job.h"
#include "product/prepared.h"

enum {
    ROWS_PER_WEIGHT_READ = 3, /* reading a weight takes about as long as using it this often */
    FLOAT_COST = 4,           /* of a multiply-add in fp32, over one in int8 */
    WORK_PER_ACTIVATION = 32
};

#define LUT_NEEDS "x.compute: lut needs plain 2-bit weights in blocks of 32 and up, got "

static lowgemm_status refuse_mode(const lowgemm_weights *weights) {
    if (is_float(weights))
        return FAIL(LOWGEMM_UNSUPPORTED, "x.compute: float weights take only the default and fp32");
    if (weights->ggml_type)
        return FAIL(LOWGEMM_UNSUPPORTED, LUT_NEEDS "%s", lowgemm_ggml_name(weights->ggml_type));
    return FAIL(LOWGEMM_UNSUPPORTED, LUT_NEEDS "%d-bit weights in blocks of %d",
                weights->layout.encoding.bits, weights->layout.encoding.block);
}

lowgemm_status lowgemm_make_product(const lowgemm_weights *weights, lowgemm_compute compute,
                                    size_t rows, Product *product) {
    TRY(check_pointer("weights", weights));
    if ((unsigned)compute > LOWGEMM_COMPUTE_FP32)
        return FAIL(LOWGEMM_INVALID, "x.compute: expected a lowgemm_compute, got %d", (int)compute);
    if (rows > MAX_ROWS)
        return FAIL(LOWGEMM_INVALID, "x.rows: expected at most %zu, got %zu", MAX_ROWS, rows);
    *product = whole_product(weights, compute, rows);
    return product->kernel ? LOWGEMM_OK : refuse_mode(weights);
}

Product lowgemm_fewer_rows(const Product *product, size_t rows) {
    Product fewer = *product;
    fewer.rows = rows;
    if (rows != product->rows) fewer.kernel = lowgemm_kernel_for(fewer.weights, fewer.asked, rows);
    return fewer;
}

static uint64_t prepare_work(const Product *product) {
    return product->rows * lowgemm_prepared_row_bytes(product) / 2 * WORK_PER_ACTIVATION;
}

uint64_t lowgemm_multiply_work(const Product *product) {
    uint64_t rows = smaller(prepared_rows(product), (size_t)1 << 20) + ROWS_PER_WEIGHT_READ;
    if (product->compute == LOWGEMM_COMPUTE_FP32) rows *= FLOAT_COST;
    return rows * product->columns * product->weights->layout.k;
}

uint64_t lowgemm_work(const Product *product) {
    return prepare_work(product) + lowgemm_multiply_work(product);
}

size_t lowgemm_prepare_parts(const Product *product, size_t threads) {
    return lowgemm_parts_for(prepare_work(product), product->rows, threads);
}

size_t lowgemm_task_rows(const Product *product) {
    const Kernel *kernel = product->kernel;
    if (!kernel->task_columns) return kernel->most_rows;
    return TASK_TOTALS / kernel->task_columns / ROW_STEP * ROW_STEP;
}

/* A packed expert may start and end within a strip, whose other columns are computed and dropped.
 * The strips of float weights start anywhere, but come in whole tiles. */
static size_t start_of_strips(const Product *product) {
    return product->first_column - (is_float(product->weights) ? 0 : product->first_column % STRIP);
}

static size_t strips_of(const Product *product) {
    if (is_float(product->weights))
        return round_up(product->columns, product->kernel->tile_columns) / STRIP;
    return divide_up(product->first_column % STRIP + product->columns, STRIP);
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
    grid.across = divide_up(strips_of(product), grid.cell_strips);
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
    return lowgemm_parts_for(lowgemm_multiply_work(product), grid.down * grid.across, threads);
}

typedef struct {
    const Product *product;
    const uint8_t *prepared;
    const Target *target;
} Work;

/* Prepared rows [row, row + rows) of the product's strips [strip, strip + strips). */
static void run_task(const Work *work, size_t row, size_t rows, size_t strip, size_t strips) {
    const Product *product = work->product;
    const Target *target = work->target;
    const lowgemm_weights *weights = product->weights;
    const Layout *layout = &weights->layout;
    const size_t start = start_of_strips(product) + strip * STRIP;
    const size_t first = larger(start, product->first_column);
    const size_t end = smaller(start + strips * STRIP, product->first_column + product->columns);
    _Alignas(LINE) float totals[TASK_TOTALS + STRIP]; /* the epilogue reads whole vectors */
    const size_t terms = terms_of(product->compute);
    const Epilogue epilogue = {.totals = totals + (first - start),
                               .totals_stride = strips * STRIP,
                               .terms = terms,
                               .ranges = lowgemm_range_of(product, work->prepared, row),
                               .column_sums =
                                   is_float(weights) ? NULL : weights->column_sums + first,
                               .scale = target->scale,
                               .mix = target->mix,
                               .y = target->y,
                               .first_row = target->first_row + row / terms,
                               .rows = rows / terms,
                               .first_column = target->first_column + first - product->first_column,
                               .columns = end - first};
    product->kernel->run(&(Task){
        .layout = layout,
        .packed = weights->packed + (is_float(weights) ? start * layout->row_bytes
                                                       : span_start(layout, start / STRIP, 0)),
        .strips = strips,
        .columns = end - start,
        .prepared = work->prepared + row * prepared_span_bytes(product->compute),
        .span_stride = span_stride(product),
        .rows = rows,
        .totals = totals,
        .epilogue = &epilogue});
    weights->tier->kernels->run_epilogue(&epilogue);
}

void lowgemm_multiply_part(const Product *product, const uint8_t *prepared, const Target *target,
                           size_t part, size_t parts) {
    if (product->rows == 0) return;
    Work work = {product, prepared, target};
    Grid grid = grid_of(product, parts);
    size_t columns = product->kernel->task_columns;
    if (!columns) columns = TASK_TOTALS / grid.cell_rows;
    size_t widest = columns / (grid.cell_strips * STRIP);
    size_t end = part_start(grid.down * grid.across, part + 1, parts);
    for (size_t cell = part_start(grid.down * grid.across, part, parts), cells; cell < end;
         cell += cells) {
        size_t row = cell / grid.across * grid.cell_rows, across = cell % grid.across;
        size_t strip = across * grid.cell_strips;
        cells = smaller(smaller(widest, end - cell), grid.across - across);
        run_task(&work, row, smaller(grid.cell_rows, prepared_rows(product) - row), strip,
                 smaller(cells * grid.cell_strips, strips_of(product) - strip));
    }
}
