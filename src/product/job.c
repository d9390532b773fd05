/* Products of one input, as a job. Those with equal input keys share their prepared rows. For a few
 * rows each thread prepares a copy of its own, which takes less time than a stage would. */
#include "job/job.h"

#include "base/structs.h"
#include "product/checks.h"
#include "product/prepared.h"

enum { PREPARE, MULTIPLY };
enum { MOST_PRODUCTS = 8, FEW_ROWS = 8 };

typedef struct {
    Product product;
    lowgemm_output y;
    size_t leader; /* the first product with the same prepared rows */
} Member;

typedef struct {
    Call call;
    lowgemm_input x;
    size_t count;
    Member members[MOST_PRODUCTS];
} Products;

/* The prepared rows follow it. */
typedef struct {
    _Alignas(LINE) size_t copy_bytes; /* of each thread's; 0 where they share one */
    struct {
        Product product;
        size_t prepared_at, parts;
    } members[MOST_PRODUCTS];
} Batch;

static lowgemm_status check(const Call *call, size_t part, size_t parts) {
    const Products *all = (const Products *)call;
    const Member *end = all->members + all->count;
    TRY(lowgemm_check_input_rows(&all->x, part, parts));
    for (const Member *member = all->members; member < end; member++) {
        const OutputRows rows =
            share_of(&member->y, call->rows, member->product.columns, part, parts);
        TRY(lowgemm_check_output_rows(&rows));
        if (!call->scratch) TRY(lowgemm_refuse_row_lists(&all->x, &member->y));
        TRY(lowgemm_check_input_apart(&rows, &all->x, member->product.weights->layout.k));
        TRY(lowgemm_check_apart(&rows, "scratch", one_run(call->scratch, call->scratch_bytes)));
        for (const Member *other = all->members; other < end; other++) {
            const lowgemm_output *y = &other->y;
            const size_t n = other->product.columns;
            TRY(lowgemm_check_apart(&rows, "y.bias", one_run(y->bias, n * sizeof *y->bias)));
            TRY(lowgemm_check_weights_apart(&rows, other->product.weights));
            if (other == member) continue;
            TRY(lowgemm_check_apart(&rows, "another product's output",
                                    rows_at(y->data, call->rows, n, y->stride, y->type)));
        }
    }
    return LOWGEMM_OK;
}

/* A batch's prepared rows stay in the CPU's cache between the stages. */
static size_t batch_rows(const Call *call, size_t threads) {
    const Product *whole = &((const Products *)call)->members[0].product;
    if (whole->rows <= ROW_STEP) return whole->rows;
    size_t tasks_down = threads <= 1 ? 1 : smaller(2 * threads, 16);
    size_t most = lowgemm_task_rows(whole) / terms_of(whole->compute) * tasks_down;
    if (whole->rows <= most) return whole->rows;
    return smaller(round_up(divide_up(whole->rows, divide_up(whole->rows, most)), ROW_STEP), most);
}

static bool each_prepares(const Products *all, size_t threads) {
    return all->x.rows <= FEW_ROWS || lowgemm_prepare_parts(&all->members[0].product, threads) == 1;
}

static uint64_t own_bytes(const Products *all, size_t index, size_t rows) {
    Product product = all->members[index].product;
    product.rows = rows;
    if (all->members[index].leader != index) return 0;
    return (lowgemm_prepared_bytes(&product) + LINE - 1) / LINE * LINE;
}

static uint64_t state_bytes(const Call *call, size_t rows, size_t threads) {
    const Products *all = (const Products *)call;
    uint64_t bytes = 0;
    for (size_t i = 0; i < all->count; i++) bytes += own_bytes(all, i, rows);
    return sizeof(Batch) + bytes * (each_prepares(all, threads) ? threads : 1);
}

static void start(Job *job) {
    const Products *all = (const Products *)job->call;
    Batch *batch = job->state;
    size_t bytes = 0, parts = 0;
    for (size_t i = 0; i < all->count; i++) {
        const Product product = lowgemm_fewer_rows(&all->members[i].product, job->rows);
        const size_t for_polls = parts_to_poll(job, lowgemm_work(&product));
        batch->members[i].product = product;
        batch->members[i].prepared_at = bytes;
        batch->members[i].parts = larger(lowgemm_multiply_parts(&product, job->threads), for_polls);
        bytes += (size_t)own_bytes(all, i, job->rows);
        parts += batch->members[i].parts;
    }
    batch->copy_bytes = each_prepares(all, job->threads) ? bytes : 0;
    if (!batch->copy_bytes)
        add_stage(job, PREPARE, lowgemm_prepare_parts(&batch->members[0].product, job->threads));
    add_stage(job, MULTIPLY, parts);
}

static void prepare(const Job *job, uint8_t *prepared, size_t part, size_t parts) {
    const Products *all = (const Products *)job->call;
    const Batch *batch = job->state;
    for (size_t i = 0; i < all->count; i++)
        if (all->members[i].leader == i)
            lowgemm_prepare_part(&batch->members[i].product, &all->x, job->first_row,
                                 prepared + batch->members[i].prepared_at, part, parts);
}

static void run(Job *job, Part part) {
    Batch *batch = job->state;
    uint8_t *prepared = (uint8_t *)(batch + 1) + part.thread * batch->copy_bytes;
    if (part.kind == PREPARE) {
        prepare(job, prepared, part.index, part.count);
        return;
    }
    if (batch->copy_bytes && part.is_first) prepare(job, prepared, 0, 1);
    size_t i = 0;
    while (part.index >= batch->members[i].parts) part.index -= batch->members[i++].parts;
    const Member *member = &((const Products *)job->call)->members[i];
    lowgemm_multiply_part(&batch->members[i].product,
                          prepared + batch->members[member->leader].prepared_at,
                          &(Target){.y = &member->y, .first_row = job->first_row}, part.index,
                          batch->members[i].parts);
}

static const Operation PRODUCTS = {
    "lowgemm_products_prepare", sizeof(Products), check, batch_rows, state_bytes, start, run};

/* ---- The calls ---- */

static lowgemm_status describe(const lowgemm_product *products, size_t count,
                               const lowgemm_input *x, Products *all) {
    if (count < 1 || count > MOST_PRODUCTS)
        return FAIL(count ? LOWGEMM_UNSUPPORTED : LOWGEMM_INVALID,
                    "count: expected 1 to %d products, got %zu", MOST_PRODUCTS, count);
    TRY(check_pointer("products", products));
    TRY(READ_STRUCT("x", x, &all->x));
    all->call = (Call){
        .operation = &PRODUCTS, .rows = all->x.rows, .check_parts = all->x.rows / ROWS_PER_CHECK};
    all->count = count;
    for (size_t i = 0; i < count; i++) {
        Member *member = &all->members[i];
        const lowgemm_weights *weights = products[i].weights;
        TRY(lowgemm_make_product(weights, all->x.compute, all->x.rows, &member->product));
        if (weights->layout.k != products->weights->layout.k)
            return FAIL(LOWGEMM_INVALID,
                        "products[%zu].weights: expected the first's k of %zu, got %zu", i,
                        products->weights->layout.k, weights->layout.k);
        for (member->leader = 0; products[member->leader].weights->input_key != weights->input_key;)
            member->leader++;
        all->call.work += lowgemm_work(&member->product);
    }
    return LOWGEMM_OK;
}

static lowgemm_status bind(const lowgemm_product *products, Products *all) {
    TRY(lowgemm_check_input(&all->x, products->weights->layout.k));
    for (size_t i = 0; i < all->count; i++)
        TRY(lowgemm_check_output(products[i].y, all->x.rows, all->members[i].product.columns,
                                 &all->members[i].y));
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_matmul_on(const lowgemm_product *products, size_t count,
                                 const lowgemm_input *x, const lowgemm_executor *executor) {
    Products all;
    TRY(describe(products, count, x, &all));
    TRY(bind(products, &all));
    return lowgemm_execute(&all.call, executor);
}

lowgemm_status lowgemm_products_bytes(const lowgemm_product *products, size_t count,
                                      const lowgemm_input *x, size_t threads,
                                      size_t *scratch_bytes) {
    Products all;
    TRY(describe(products, count, x, &all));
    return lowgemm_job_bytes(&all.call, threads, scratch_bytes);
}

lowgemm_status lowgemm_products_prepare(const lowgemm_product *products, size_t count,
                                        const lowgemm_input *x, size_t threads, void *scratch,
                                        size_t scratch_bytes, size_t *stages) {
    Products all;
    TRY(describe(products, count, x, &all));
    TRY(bind(products, &all));
    return lowgemm_prepare_job(&all.call, threads, true, scratch, scratch_bytes, stages);
}

lowgemm_status lowgemm_products_run(void *scratch, size_t scratch_bytes, size_t stage,
                                    size_t thread) {
    Job *job;
    TRY(lowgemm_find_job(&PRODUCTS, scratch, scratch_bytes, &job));
    return lowgemm_run_stage(job, stage, thread);
}
