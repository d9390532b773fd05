/* The one-call product: the two stages on OpenMP threads. */
#include "matmul.h"

#include "errors.h"
#include "prepared.h"
#include "structs.h"
#include "threads.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    Product product;
    const lowgemm_input *x;
    const lowgemm_output *y;
    const Control *control;
    size_t first_row;
    uint8_t *prepared;
} Batch;

static void prepare(const Batch *batch, size_t part, size_t parts) {
    lowgemm_prepare_part(&batch->product, batch->x, batch->first_row, batch->prepared, part, parts);
}

static void multiply(const Batch *batch, size_t part, size_t parts) {
    const Target target = {.y = batch->y, .first_row = batch->first_row};
    lowgemm_multiply_part(&batch->product, batch->prepared, &target, part, parts);
}

/* Even a few rows take long with enough weights, so a stop cannot wait for the end of a batch. */
static size_t multiply_parts_of(const Batch *batch, size_t threads) {
    size_t parts = lowgemm_multiply_parts(&batch->product, threads);
    if (!batch->control->should_stop) return parts;
    return larger(parts, (size_t)(lowgemm_work(&batch->product) / WORK_PER_POLL));
}

/* Each of OpenMP's barriers costs a system call, so threads take their parts from plain counters.
 */
typedef struct {
    const Batch *batch;
    size_t prepare_parts, multiply_parts;
    atomic_size_t to_prepare, to_multiply;
    bool stopped;
} Parts;

/* The others work on while the caller polls. */
static void take_parts(void *context, bool is_caller) {
    Parts *parts = context;
    const Batch *batch = parts->batch;
    const size_t prepare_parts = parts->prepare_parts, multiply_parts = parts->multiply_parts;
    size_t part;
    if (prepare_parts > 1) {
        while ((part = parts->to_prepare++) < prepare_parts) prepare(batch, part, prepare_parts);
        lowgemm_wait_for_team();
    }
    while ((part = parts->to_multiply++) < multiply_parts) {
        multiply(batch, part, multiply_parts);
        if (is_caller && stop_wanted(batch->control)) {
            parts->stopped = true;
            parts->to_multiply = multiply_parts;
        }
    }
}

/* False if it was stopped. */
static bool run_batch(const Batch *batch, size_t threads) {
    if (threads > 1 && lowgemm_work(&batch->product) >= WORK_PER_TEAM) {
        Parts parts = {.batch = batch,
                       .prepare_parts = lowgemm_prepare_parts(&batch->product, threads),
                       .multiply_parts = multiply_parts_of(batch, threads)};
        if (parts.prepare_parts == 1) prepare(batch, 0, 1);
        lowgemm_run_team(threads, take_parts, &parts);
        return !parts.stopped;
    }
    prepare(batch, 0, 1);
    for (size_t part = 0, parts = multiply_parts_of(batch, 1); part < parts; part++) {
        multiply(batch, part, parts);
        if (stop_wanted(batch->control)) return false;
    }
    return true;
}

/* Rows go in batches, which bounds the scratch and keeps it in cache between the stages. */
static size_t rows_per_batch(const Product *whole, size_t threads) {
    if (whole->rows <= ROW_STEP) return whole->rows;
    size_t tasks_down = threads <= 1 ? 1 : smaller(2 * threads, 16);
    size_t most = lowgemm_task_rows(whole) / terms_of(whole->compute) * tasks_down;
    if (whole->rows <= most) return whole->rows;
    return smaller(round_up(divide_up(whole->rows, divide_up(whole->rows, most)), ROW_STEP), most);
}

static lowgemm_status run(const Product *whole, const lowgemm_input *x, const lowgemm_output *y,
                          const Control *control) {
    size_t threads = lowgemm_work(whole) >= WORK_PER_TEAM ? control->threads : 1;
    if (threads > 1 && !control->hosts_team) threads = lowgemm_team_size(threads);
    size_t rows = rows_per_batch(whole, threads);
    Batch batch = {lowgemm_fewer_rows(whole, rows), x, y, control, 0, NULL};
    uint64_t bytes = lowgemm_prepared_bytes(&batch.product) + LINE;
    uint8_t *scratch = bytes <= PTRDIFF_MAX ? malloc((size_t)bytes) : NULL;
    if (!scratch)
        return FAIL(LOWGEMM_NO_MEMORY, "x: no memory for %llu bytes of scratch",
                    (unsigned long long)bytes);
    batch.prepared = scratch + gap_to(scratch, LINE);
    for (; batch.first_row < whole->rows; batch.first_row += rows) {
        batch.product = lowgemm_fewer_rows(whole, smaller(rows, whole->rows - batch.first_row));
        if (!run_batch(&batch, threads)) break;
    }
    free(scratch);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_controlled_matmul(const lowgemm_weights *weights, const lowgemm_input *x,
                                         const lowgemm_output *y, Control control) {
    Product product;
    lowgemm_input given, input;
    lowgemm_output output;
    TRY(READ_STRUCT("x", x, &given));
    TRY(lowgemm_make_product(weights, given.compute, given.rows, &product));
    TRY(lowgemm_check_input(&product, &given, &input));
    TRY(lowgemm_check_output(&product, y, &output));
    if (input.row_list || output.row_list)
        return FAIL(LOWGEMM_UNSUPPORTED, "%s.row_list: only the stages take a list of rows",
                    input.row_list ? "x" : "y");
    TRY(lowgemm_check_input_apart(&product, &output, &input, weights->layout.k));
    TRY(lowgemm_resolve_threads(&control.threads));
    return product.rows ? run(&product, &input, &output, &control) : LOWGEMM_OK;
}

lowgemm_status lowgemm_matmul(const lowgemm_weights *weights, const lowgemm_input *x,
                              const lowgemm_output *y, size_t threads) {
    return lowgemm_controlled_matmul(weights, x, y, (Control){.threads = threads});
}
