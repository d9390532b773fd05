/* In MUL_MAT and in MUL_MAT_ID, each output row is one input row times one matrix. So the rows are
 * sorted by matrix, and each matrix's rows go through lowgemm's stages as one product, whatever
 * their strides. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "messages.h"
#include "operations.h"
#include "types.h"

typedef enum { PREPARE, MULTIPLY, STAGES } Stage;

/* The rows that one matrix multiplies. */
typedef struct {
    const lowgemm_weights *weights;
    lowgemm_input x;
    lowgemm_output y;
    size_t parts[STAGES];
    void *scratch;
    size_t scratch_bytes;
} Group;

/* Thread 0 writes this at the start of the work buffer, and all that it points to after it. */
typedef struct {
    Group *groups;
    size_t group_count;
    bool prepare_together;
    atomic_size_t next_part[STAGES];
} Schedule;

/* Hands out the work buffer in pieces that share no cache line. */
typedef struct {
    char *next, *end;
} Arena;

static void *take(Arena *arena, size_t count, size_t size) {
    char *piece = next_line(arena->next);
    arena->next = piece + count * size;
    if (arena->next > arena->end) give_up("the work buffer is smaller than planned");
    return piece;
}

static size_t room_for(size_t count, size_t size) {
    return count * size + CACHE_LINE;
}

static lowgemm_input describe_input(const Tensor *op, size_t rows) {
    lowgemm_input x = {.struct_size = sizeof x, .rows = rows};
    is_float_type(op->src[1]->type, &x.type);
    return x;
}

static lowgemm_stages plan(const Tensor *op, const Matrices *matrices, size_t rows, int threads) {
    const lowgemm_input x = describe_input(op, rows);
    lowgemm_stages stages = {.struct_size = sizeof stages};
    expect(lowgemm_plan(matrices->each[0], &x, threads, &stages));
    return stages;
}

typedef struct {
    int64_t matrix; /* -1 marks an expert slot that is unused */
    const void *input;
    void *output;
} Row;

static Row row_at(const Tensor *op, int64_t index) {
    const Tensor *w = op->src[0], *x = op->src[1];
    const int64_t i1 = index % op->ne[1], i2 = index / op->ne[1] % op->ne[2],
                  i3 = index / op->ne[1] / op->ne[2];
    const int64_t matrix = op->op == host.op.mul_mat_id
                               ? *(const int32_t *)address(op->src[2], i1, i2, 0, 0)
                               : i2 * w->ne[2] / x->ne[2] + i3 * w->ne[3] / x->ne[3] * w->ne[2];
    return (Row){matrix, address(x, 0, i1 % x->ne[1], i2, i3), address(op, 0, i1, i2, i3)};
}

/* Also writes the rows that have no matrix. */
static void count_rows(const Tensor *op, size_t *counts, size_t matrix_count) {
    memset(counts, 0, matrix_count * sizeof *counts);
    for (int64_t i = 0; i < row_count(op); i++) {
        const Row row = row_at(op, i);
        if ((size_t)row.matrix < matrix_count) {
            counts[row.matrix]++;
            continue;
        }
        if (row.matrix >= 0) complain("%s has no such expert", op->src[0]->name);
        fill(row.output, op->ne[0], row.matrix < 0 ? 0 : NAN);
    }
}

static void fill_schedule(Schedule *schedule, Arena *arena, const Tensor *op,
                          const Matrices *matrices, int threads) {
    const int64_t rows = row_count(op);
    const void **inputs = take(arena, rows, sizeof *inputs);
    void **outputs = take(arena, rows, sizeof *outputs);
    size_t *places = take(arena, matrices->count, sizeof *places); /* counts of rows at first */
    *schedule = (Schedule){.groups = take(arena, least(rows, matrices->count), sizeof(Group)),
                           .prepare_together = plan(op, matrices, rows, threads).prepare_parts > 1};

    count_rows(op, places, matrices->count);
    for (size_t matrix = 0, first = 0; matrix < matrices->count; matrix++) {
        const size_t count = places[matrix];
        if (count == 0) continue;
        const lowgemm_stages stages = plan(op, matrices, count, threads);
        Group *group = &schedule->groups[schedule->group_count++];
        *group = (Group){matrices->each[matrix],
                         describe_input(op, count),
                         {.struct_size = sizeof group->y, .row_list = outputs + first},
                         {stages.prepare_parts, stages.multiply_parts},
                         take(arena, stages.scratch_bytes, 1),
                         stages.scratch_bytes};
        group->x.row_list = inputs + first;
        places[matrix] = first;
        first += count;
    }

    for (int64_t i = 0; i < rows; i++) {
        const Row row = row_at(op, i);
        if ((size_t)row.matrix >= matrices->count) continue;
        inputs[places[row.matrix]] = row.input;
        outputs[places[row.matrix]++] = row.output;
    }
}

static void run_part(const Group *g, Stage stage, size_t part, size_t parts) {
    expect(stage == PREPARE
               ? lowgemm_prepare(g->weights, &g->x, g->scratch, g->scratch_bytes, part, parts)
               : lowgemm_multiply(g->weights, g->scratch, g->scratch_bytes, &g->y, part, parts));
}

static size_t claim(Schedule *schedule, Stage stage) {
    return atomic_fetch_add_explicit(&schedule->next_part[stage], 1, memory_order_relaxed);
}

/* Claims one stage's parts, numbered through all the groups, until none is left. */
static void run_stage(Schedule *schedule, Stage stage) {
    size_t part = claim(schedule, stage);
    for (size_t i = 0, first = 0; i < schedule->group_count; i++) {
        const Group *group = &schedule->groups[i];
        const size_t count = group->parts[stage];
        for (; part < first + count; part = claim(schedule, stage))
            run_part(group, stage, part - first, count);
        first += count;
    }
}

/* With --numa, each thread keeps to the rows that it packed, which lie on its node. */
static void multiply_own_share(const Schedule *schedule, const Worker *worker) {
    for (size_t i = 0; i < schedule->group_count; i++)
        run_part(&schedule->groups[i], MULTIPLY, worker->thread, worker->threads);
}

bool is_product_we_run(const Tensor *op) {
    if (!is_product(op) || has_sources_from(op, op->op == host.op.mul_mat ? 2 : 3)) return false;
    const Tensor *x = op->src[1];
    lowgemm_type type;
    return is_float_type(x->type, &type) && has_dense_rows(x) &&
           (!x->buffer || ggml.backend_buffer_is_host(x->buffer)) && op->type == host.type.f32;
}

size_t product_work_bytes(const Tensor *op, const Matrices *matrices, int threads) {
    const size_t rows = row_count(op), groups = least(rows, matrices->count);
    /* The routing is not known yet. Each further group adds at most one row's scratch. */
    return room_for(1, sizeof(Schedule)) + 2 * room_for(rows, sizeof(void *)) +
           room_for(matrices->count, sizeof(size_t)) + room_for(groups, sizeof(Group)) +
           plan(op, matrices, rows, threads).scratch_bytes +
           groups * room_for(plan(op, matrices, 1, threads).scratch_bytes, 1);
}

void compute_product(const Worker *worker, const Tensor *op, const Matrices *matrices) {
    Arena arena = {worker->work, (char *)worker->work + worker->work_bytes};
    Schedule *schedule = take(&arena, 1, sizeof *schedule);
    if (worker->thread == 0) {
        fill_schedule(schedule, &arena, op, matrices, worker->threads);
        /* A few rows take less time to prepare than a second barrier would. */
        if (!schedule->prepare_together) run_stage(schedule, PREPARE);
    }
    ggml.barrier(worker->pool);
    if (schedule->prepare_together) {
        run_stage(schedule, PREPARE);
        ggml.barrier(worker->pool);
    }
    if (host.is_numa())
        multiply_own_share(schedule, worker);
    else
        run_stage(schedule, MULTIPLY);
}
