/* A layer of experts as a job. */
#include "base/errors.h"
#include "experts/routing.h"
#include "product/checks.h"

/* Each batch reads the weights again, so it has enough choices to fill every expert's task. Its
 * scratch stays below the larger of a fixed size and a share of the weights. */
enum { CHOICES_PER_BATCH = 1 << 14, CHOICES_PER_EXPERT = 128 };
enum { USUAL_SCRATCH = 128 << 20, WEIGHTS_PER_SCRATCH = 8 };

static uint64_t state_bytes(const Call *call, size_t rows, size_t threads) {
    return lowgemm_lay_out_routing((const ExpertLayer *)call, rows, threads, NULL);
}

static size_t batch_rows(const Call *call, size_t threads) {
    const ExpertLayer *layer = (const ExpertLayer *)call;
    const uint64_t choices =
        larger(CHOICES_PER_BATCH / CHOICES_PER_EXPERT, layer->count) * (uint64_t)CHOICES_PER_EXPERT;
    size_t share = 0;
    for (Matrix matrix = UP; matrix < MATRICES; matrix++)
        if (layer->widths[matrix])
            share += layer->stacks[matrix].weights->bytes / WEIGHTS_PER_SCRATCH;
    for (size_t batches = (size_t)((choices_of(layer) - 1) / choices + 1);;
         batches += divide_up(batches, 4)) {
        const size_t rows = divide_up(call->rows, batches);
        if (rows == 1 || state_bytes(call, rows, threads) <= larger(USUAL_SCRATCH, share))
            return rows;
    }
}

static void skip_rows(ExpertLayer *layer, size_t rows) {
    lowgemm_input *x = &layer->x;
    x->data = (const uint8_t *)x->data + rows * x->stride * size_of_type(x->type);
    if (x->row_scales) x->row_scales += rows;
    if (x->row_zero_points) x->row_zero_points += rows;
    layer->ids += rows * layer->used;
    if (layer->mix) layer->mix += rows * layer->used;
    layer->y.data = output_row(&layer->y, layer->mix ? rows : rows * layer->used);
}

static void count(Job *job, size_t slice) {
    Routing *routing = job->state;
    if (!lowgemm_count_slice(routing, slice)) return;
    lowgemm_cut_steps(job);
    for (Stage *stage = job->stages; stage < job->stages + job->stage_count; stage++)
        if (stage->kind > COUNT && !stage->pinned) stage->parts = routing->parts[stage->kind];
}

static void add_product_stage(Job *job, Step step) {
    const Routing *routing = job->state;
    const bool pinned = routing->layer.pinned;
    add_stage(job, (int)step, pinned ? job->threads : routing->parts[step])->pinned = pinned;
}

static void start(Job *job) {
    Routing *routing = job->state;
    const ExpertLayer *layer = &routing->layer;
    lowgemm_lay_out_routing((const ExpertLayer *)job->call, job->rows, job->threads, routing);
    if (job->first_row) skip_rows(&routing->layer, job->first_row);
    const bool ids_last = layer->sorts_in_stages || !job->call->scratch;
    const bool sorts_later = !job->is_checked || (ids_last && routing->slices > 1);
    if (sorts_later) {
        add_stage(job, COUNT, routing->slices);
    } else {
        for (size_t slice = 0; slice < routing->slices; slice++) count(job, slice);
        for (size_t row = 0; row < job->rows; row++) lowgemm_seat_row(routing, row);
        routing->is_seated = true;
    }
    if (routing->parts[PREPARE] == 1)
        lowgemm_run_expert_part(routing, (Part){.kind = PREPARE, .count = 1});
    else
        add_stage(job, PREPARE, routing->parts[PREPARE]);
    if (layer->widths[DOWN]) add_product_stage(job, EXPAND);
    if (layer->widths[DOWN] && !routing->expands_whole_groups)
        add_stage(job, ACTIVATE, routing->parts[ACTIVATE]);
    add_product_stage(job, FINISH);
}

static void run(Job *job, Part part) {
    if (part.kind == COUNT)
        count(job, part.index);
    else
        lowgemm_run_expert_part(job->state, part);
}

static const Operation EXPERTS = {"lowgemm_experts_prepare",
                                  sizeof(ExpertLayer),
                                  lowgemm_check_layer_rows,
                                  batch_rows,
                                  state_bytes,
                                  start,
                                  run};

/* ---- The calls ---- */

static lowgemm_status describe(const lowgemm_experts *experts, const lowgemm_input *x,
                               ExpertLayer *layer) {
    TRY(lowgemm_make_layer(experts, x, layer));
    layer->call = (Call){.operation = &EXPERTS,
                         .rows = layer->x.rows,
                         .check_parts = choices_of(layer) / ROWS_PER_CHECK};
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_route_on(const lowgemm_experts *experts, const lowgemm_input *x,
                                const lowgemm_output *y, const lowgemm_executor *executor) {
    ExpertLayer layer;
    TRY(describe(experts, x, &layer));
    TRY(lowgemm_bind_layer(&layer, y));
    TRY(lowgemm_refuse_row_lists(&layer.x, &layer.y));
    if (layer.pinned) return FAIL(LOWGEMM_UNSUPPORTED, "experts.pinned: only the stages take it");
    for (Matrix matrix = UP; matrix < MATRICES; matrix++)
        layer.call.work += lowgemm_expert_work(&layer, matrix, choices_of(&layer));
    return lowgemm_execute(&layer.call, executor);
}

lowgemm_status lowgemm_experts_bytes(const lowgemm_experts *experts, const lowgemm_input *x,
                                     size_t threads, size_t *scratch_bytes) {
    ExpertLayer layer;
    TRY(describe(experts, x, &layer));
    return lowgemm_job_bytes(&layer.call, threads, scratch_bytes);
}

lowgemm_status lowgemm_experts_prepare(const lowgemm_experts *experts, const lowgemm_input *x,
                                       const lowgemm_output *y, size_t threads, void *scratch,
                                       size_t scratch_bytes, size_t *stages) {
    ExpertLayer layer;
    TRY(describe(experts, x, &layer));
    TRY(lowgemm_bind_layer(&layer, y));
    return lowgemm_prepare_job(&layer.call, threads, layer.sorts_in_stages, scratch, scratch_bytes,
                               stages);
}

lowgemm_status lowgemm_experts_run(void *scratch, size_t scratch_bytes, size_t stage,
                                   size_t thread) {
    Job *job;
    TRY(lowgemm_find_job(&EXPERTS, scratch, scratch_bytes, &job));
    return lowgemm_run_stage(job, stage, thread);
}
