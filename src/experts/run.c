/* The parts of each stage, and how threads share them. */
#include "experts/job.h"
#include "float_state.h"
#include "prepared.h"

/* ---- PREPARE and ACTIVATE, which are cut by rows ---- */

static PreparedRow row_at(const ExpertJob *job, Matrix matrix, Seat seat) {
    const Group *group = &job->groups[seat.group];
    return (PreparedRow){product_of(&job->layer, matrix, group->expert, group->rows),
                         group->prepared[matrix], seat.row};
}

/* Groups differ in their kernels, so the first copy is arranged last. */
static void prepare_row(const ExpertJob *job, Matrix matrix, size_t row) {
    const Seat *seat = job->seats + row * job->layer.used, *end = seat + job->layer.used;
    while (seat < end && seat->group == NO_GROUP) seat++;
    if (seat == end) return;
    const PreparedRow first = row_at(job, matrix, *seat++);
    lowgemm_prepare_row(&first, &job->layer.x, row, seat == end);
    if (seat == end) return;
    for (; seat < end; seat++) {
        if (seat->group == NO_GROUP) continue;
        const PreparedRow other = row_at(job, matrix, *seat);
        lowgemm_arrange_row(&other, &first);
    }
    lowgemm_arrange_row(&first, &first);
}

static void prepare_part(const ExpertJob *job, size_t part, size_t parts) {
    const ExpertLayer *layer = &job->layer;
    const size_t end = part_start(layer->x.rows, part + 1, parts);
    for (size_t row = part_start(layer->x.rows, part, parts); row < end; row++) {
        prepare_row(job, UP, row);
        if (layer->widths[GATE] && input_of(layer, GATE) == GATE) prepare_row(job, GATE, row);
    }
}

static void activate_part(const ExpertJob *job, size_t part, size_t parts) {
    const Group *group = job->groups;
    const size_t end = part_start(job->seated, part + 1, parts);
    for (size_t sorted = part_start(job->seated, part, parts); sorted < end; sorted++) {
        while (sorted >= group->first + group->rows) group++;
        lowgemm_activate_row(&job->layer, group, sorted - group->first,
                             job->hidden + sorted * job->hidden_stride);
    }
}

/* ---- Products ---- */

/* Some of an expert's columns. `to` lacks only the expert's own numbers. */
static void multiply(const ExpertJob *job, const Group *group, Matrix matrix, size_t columns,
                     lowgemm_output y, Target to, size_t part, size_t parts) {
    const lowgemm_stack *stack = &job->layer.stacks[matrix];
    Product product = product_of(&job->layer, matrix, group->expert, group->rows);
    y.bias = stack->bias ? stack->bias + product.first_column : NULL;
    to.y = &y;
    to.scale = stack->scales ? stack->scales + group->expert : NULL;
    product.first_column += to.first_column;
    product.columns = columns;
    lowgemm_multiply_part(&product, group->prepared[matrix], &to, part, parts);
}

/* A hidden row has the gate first. Whole groups reuse the thread's own rows. */
static void expand(const ExpertJob *job, const Group *group, size_t thread, size_t part,
                   size_t parts) {
    const size_t *widths = job->layer.widths, stride = job->hidden_stride;
    const size_t first = job->expands_whole_groups ? thread * job->largest_group : group->first;
    float *hidden = job->hidden + first * stride;
    if (widths[GATE])
        multiply(job, group, GATE, widths[GATE], (lowgemm_output){.data = hidden, .stride = stride},
                 (Target){0}, part, parts);
    multiply(job, group, UP, widths[UP],
             (lowgemm_output){.data = hidden + widths[GATE], .stride = stride}, (Target){0}, part,
             parts);
    for (size_t row = 0; job->expands_whole_groups && row < group->rows; row++)
        lowgemm_activate_row(&job->layer, group, row, hidden + row * stride);
}

static void finish_group(const ExpertJob *job, const Group *group, size_t part, size_t parts) {
    const Matrix matrix = last_matrix(&job->layer);
    lowgemm_output y = job->layer.y;
    y.row_list = job->outputs;
    multiply(job, group, matrix, job->layer.widths[matrix], y, (Target){.first_row = group->first},
             part, parts);
}

/* Parts are whole panels where there are enough of those. */
static void sum_part(const ExpertJob *job, size_t part, size_t parts) {
    const ExpertLayer *layer = &job->layer;
    const Matrix matrix = last_matrix(layer);
    const size_t width = layer->widths[matrix], step = width >= 64 * job->threads ? 64 : STRIP;
    const size_t steps = divide_up(width, step), first = part_start(steps, part, parts) * step;
    const size_t end = smaller(part_start(steps, part + 1, parts) * step, width);
    if (first >= end) return;
    for (size_t row = 0; row < layer->x.rows; row++)
        memset(job->sums + row * job->sums_stride + first, 0,
               round_up(end - first, STRIP) * sizeof(float));
    for (const Group *group = job->groups; group < job->groups + job->group_count; group++)
        multiply(job, group, matrix, end - first, (lowgemm_output){.row_list = job->outputs},
                 (Target){.first_row = group->first, .first_column = first, .mix = job->mix}, 0, 1);
    layer->stacks[matrix].weights->tier->kernels->run_epilogue(
        &(Epilogue){.totals = job->sums + first,
                    .totals_stride = job->sums_stride,
                    .terms = 1,
                    .y = &layer->y,
                    .rows = layer->x.rows,
                    .first_column = first,
                    .columns = end - first});
}

/* ---- Sharing ---- */

static size_t claim(ExpertJob *job, Stage stage) {
    return atomic_fetch_add_explicit(&job->next[stage].part, 1, memory_order_relaxed);
}

static void share_parts(ExpertJob *job, Stage stage,
                        void (*run)(const ExpertJob *, size_t part, size_t parts)) {
    for (size_t part; (part = claim(job, stage)) < job->parts[stage];)
        run(job, part, job->parts[stage]);
}

static void run_group(const ExpertJob *job, Stage stage, const Group *group, size_t thread,
                      size_t part, size_t parts) {
    if (stage == EXPAND)
        expand(job, group, thread, part, parts);
    else
        finish_group(job, group, part, parts);
}

/* The parts are numbered through all the groups. */
static void share_groups(ExpertJob *job, Stage stage, size_t thread) {
    const Group *group = job->groups, *end = group + job->group_count;
    if (job->layer.pinned) {
        for (; group < end; group++) run_group(job, stage, group, thread, thread, job->threads);
        return;
    }
    for (size_t first = 0, part = claim(job, stage); group < end; first += group++->parts[stage])
        for (; part < first + group->parts[stage]; part = claim(job, stage))
            run_group(job, stage, group, thread, part - first, group->parts[stage]);
}

void lowgemm_run_expert_stage(ExpertJob *job, size_t index, size_t thread) {
    const Stage stage = job->stages[index];
    FloatState caller = enter_default_float_state();
    if (stage == PREPARE || stage == ACTIVATE)
        share_parts(job, stage, stage == PREPARE ? prepare_part : activate_part);
    else if (stage == EXPAND || !job->mix)
        share_groups(job, stage, thread);
    else if (job->layer.pinned)
        sum_part(job, thread, job->threads);
    else
        share_parts(job, stage, sum_part);
    restore_float_state(caller);
}

ExpertJob *lowgemm_start_expert_job(const ExpertLayer *layer, size_t threads, void *scratch) {
    ExpertJob *job = job_in(scratch);
    lowgemm_plan_expert_job(job, layer, threads);
    if (job->stages[0] == PREPARE) return job;
    FloatState caller = enter_default_float_state();
    prepare_part(job, 0, 1);
    restore_float_state(caller);
    return job;
}
