/* Batches of float products, as a job of one stage. A block is some rows of x that meet one matrix.
 * A thread prepares a block for itself, so the scratch does not grow with the rows, and the block
 * stays in that core's cache. Where there are few blocks, several parts share each one's columns.
 */
#include "base/structs.h"
#include "job/job.h"
#include "job/tensors.h"
#include "product/prepared.h"

enum {
    MOST_BLOCK_ROWS = TASK_TOTALS / 32,
    NARROW = 8,
    BLOCKS_TO_BALANCE = 8 /* for each thread */
};

typedef struct {
    Call call; /* its rows are blocks */
    lowgemm_tensor x, w, out;
    const float *bias;
    lowgemm_compute compute;
    lowgemm_weights weights;         /* the first matrix */
    size_t sharers[2];               /* the batches and the heads of x that meet one matrix */
    size_t rows, block_rows, blocks; /* of each matrix */
} Batch;

/* A thread's own. Its prepared rows follow it. */
typedef struct {
    _Alignas(LINE) size_t block;
    void *outputs[MOST_BLOCK_ROWS];
} Room;

/* A narrow matrix would not fill a slab, so it takes the kernel for a few rows. */
static Product product_of(const Batch *b, const lowgemm_weights *weights, size_t rows) {
    Product product = whole_product(weights, b->compute, weights->layout.n <= NARROW ? 1 : rows);
    product.rows = rows;
    return product;
}

static uint64_t room_bytes(const Batch *b) {
    const Product product = product_of(b, &b->weights, b->block_rows);
    return sizeof(Room) + (lowgemm_prepared_bytes(&product) + LINE - 1) / LINE * LINE;
}

static uint64_t state_bytes(const Call *call, size_t rows, size_t threads) {
    (void)rows;
    return threads * room_bytes((const Batch *)call);
}

static void prepare_block(const Batch *b, const Product *product, size_t block, Room *room) {
    const size_t matrix = block / b->blocks, first = block % b->blocks * b->block_rows;
    const size_t heads = b->w.shape[HEADS], each = b->x.shape[ROWS];
    PreparedRow to = {.product = *product, .prepared = (uint8_t *)(room + 1)};
    size_t sharer = first / each, row = first % each;
    for (; to.row < product->rows; sharer++, row = 0) {
        const size_t batch = matrix / heads * b->sharers[BATCHES] + sharer / b->sharers[HEADS];
        const size_t head = matrix % heads * b->sharers[HEADS] + sharer % b->sharers[HEADS];
        for (; row < each && to.row < product->rows; row++, to.row++) {
            const lowgemm_input x = {.data = row_of(&b->x, batch, head, row), .type = b->x.type};
            lowgemm_prepare_row(&to, &x, 0, true);
            room->outputs[to.row] = row_of(&b->out, batch, head, row);
        }
    }
    room->block = block;
}

static void run_block(const Batch *b, Room *room, size_t block, size_t part, size_t parts) {
    const size_t matrix = block / b->blocks, first = block % b->blocks * b->block_rows;
    lowgemm_weights weights = b->weights;
    weights.packed = row_of(&b->w, matrix / b->w.shape[HEADS], matrix % b->w.shape[HEADS], 0);
    const Product product = product_of(b, &weights, smaller(b->block_rows, b->rows - first));
    if (room->block != block) prepare_block(b, &product, block, room);
    const lowgemm_output y = {.row_list = room->outputs, .bias = b->bias, .type = b->out.type};
    lowgemm_multiply_part(&product, (const uint8_t *)(room + 1), &(Target){.y = &y}, part, parts);
}

/* Either each part is whole blocks, or each block is whole parts. */
static void start(Job *job) {
    const Batch *b = (const Batch *)job->call;
    const size_t blocks = job->rows, panels = divide_up(b->weights.layout.n, 64);
    size_t parts = lowgemm_parts_for(b->call.work, SIZE_MAX, job->threads);
    if (blocks >= BLOCKS_TO_BALANCE * job->threads) parts = smaller(parts, blocks);
    parts = larger(parts, parts_to_poll(job, b->call.work));
    add_stage(job, 0, parts <= blocks ? parts : blocks * smaller(divide_up(parts, blocks), panels));
}

static void run(Job *job, Part part) {
    const Batch *b = (const Batch *)job->call;
    Room *room = (Room *)((uint8_t *)job->state + part.thread * (size_t)room_bytes(b));
    if (part.is_first) room->block = SIZE_MAX;
    const size_t blocks = job->rows, shares = part.count / blocks;
    if (shares) {
        run_block(b, room, part.index / shares, part.index % shares, shares);
        return;
    }
    const size_t end = part_start(blocks, part.index + 1, part.count);
    for (size_t block = part_start(blocks, part.index, part.count); block < end; block++)
        run_block(b, room, block, 0, 1);
}

static lowgemm_status check_memory(const Call *call, size_t part, size_t parts) {
    (void)part, (void)parts;
    const Batch *b = (const Batch *)call;
    const Buffer buffers[] = {buffer_of("out", &b->out),
                              {"scratch", call->scratch, call->scratch_bytes},
                              buffer_of("x", &b->x),
                              buffer_of("w", &b->w),
                              {"bias", b->bias, b->bias ? b->w.shape[ROWS] * sizeof *b->bias : 0}};
    return lowgemm_check_buffers(buffers, sizeof buffers / sizeof *buffers, 2);
}

static const Operation BATCH = {
    "lowgemm_batch_prepare", sizeof(Batch), check_memory, NULL, state_bytes, start, run};

/* ---- The calls ---- */

static lowgemm_status check_tensors(const lowgemm_batch *given, Batch *b) {
    const size_t *shape = given->x.shape, *strides = given->out_byte_strides;
    b->out = (lowgemm_tensor){given->out,
                              {shape[BATCHES], shape[HEADS], shape[ROWS], given->w.shape[ROWS]},
                              {strides[BATCHES], strides[HEADS], strides[ROWS]},
                              given->out_type};
    TRY(lowgemm_resolve_tensor("x", &b->x, false));
    TRY(lowgemm_resolve_tensor("w", &b->w, false));
    TRY(lowgemm_resolve_tensor("out", &b->out, false));
    TRY(lowgemm_check_rows_apart(&b->out));
    TRY(lowgemm_check_axis("w", &b->w, COLUMNS, shape[COLUMNS], false));
    if (!shape[COLUMNS]) return FAIL(LOWGEMM_INVALID, "x: expected at least 1 column, got 0");
    for (int axis = BATCHES; axis <= HEADS; axis++) {
        const size_t count = b->w.shape[axis];
        if (count ? shape[axis] % count : shape[axis])
            return FAIL(LOWGEMM_INVALID, "w: expected a divisor of x's %zu %s, got %zu",
                        shape[axis], axis == HEADS ? "heads" : "batches", count);
        b->sharers[axis] = count ? shape[axis] / count : 0;
    }
    return LOWGEMM_OK;
}

static lowgemm_status describe(const lowgemm_batch *batch, Batch *b) {
    lowgemm_batch given;
    const Tier *tier;
    Product product;
    TRY(READ_STRUCT("batch", batch, &given));
    *b = (Batch){.call.operation = &BATCH,
                 .x = given.x,
                 .w = given.w,
                 .bias = given.bias,
                 .compute = given.compute};
    TRY(check_tensors(&given, b));
    TRY(lowgemm_current_tier(&tier));
    const size_t *shape = b->w.shape;
    b->weights = lowgemm_float_weights(tier, b->w.type, b->w.data, shape[ROWS], shape[COLUMNS],
                                       b->w.byte_strides[ROWS]);
    TRY(lowgemm_make_product(&b->weights, b->compute, 0, &product));
    b->rows = b->sharers[BATCHES] * b->sharers[HEADS] * b->x.shape[ROWS];
    if (!b->rows || !shape[ROWS]) return LOWGEMM_OK;
    product = whole_product(&b->weights, b->compute, MOST_BLOCK_ROWS);
    const size_t fewest = 1 + (b->rows - 1) / smaller(lowgemm_task_rows(&product), MOST_BLOCK_ROWS);
    b->block_rows = smaller(round_up(divide_up(b->rows, fewest), ROW_STEP), b->rows);
    b->blocks = divide_up(b->rows, b->block_rows);
    b->call.rows = shape[BATCHES] * shape[HEADS] * b->blocks;
    product.rows = b->block_rows;
    b->call.work = b->call.rows * lowgemm_work(&product);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_batch_matmul_on(const lowgemm_batch *batch,
                                       const lowgemm_executor *executor) {
    Batch b;
    TRY(describe(batch, &b));
    return lowgemm_execute(&b.call, executor);
}

lowgemm_status lowgemm_batch_bytes(const lowgemm_batch *batch, size_t threads,
                                   size_t *scratch_bytes) {
    Batch b;
    TRY(describe(batch, &b));
    return lowgemm_job_bytes(&b.call, threads, scratch_bytes);
}

lowgemm_status lowgemm_batch_prepare(const lowgemm_batch *batch, size_t threads, void *scratch,
                                     size_t scratch_bytes) {
    Batch b;
    size_t stages;
    TRY(describe(batch, &b));
    return lowgemm_prepare_job(&b.call, threads, false, scratch, scratch_bytes, &stages);
}

lowgemm_status lowgemm_batch_run(void *scratch, size_t scratch_bytes, size_t thread) {
    Job *job;
    TRY(lowgemm_find_job(&BATCH, scratch, scratch_bytes, &job));
    return lowgemm_run_stage(job, 0, thread);
}
