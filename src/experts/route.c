/* A layer of experts in one call, on OpenMP's threads. */
#include "experts/route.h"

#include <stdlib.h>

#include "errors.h"
#include "experts/job.h"
#include "threads.h"

/* Rows go in batches, which bounds the scratch. This many choices give each of 128 experts more
 * rows than a task has. */
enum { CHOICES_PER_BATCH = 1 << 14 };

typedef struct {
    ExpertJob *job;
    atomic_size_t next_thread;
} Team;

/* Parts are claimed, so a team that is smaller than planned still does them all. */
static void take_part(void *context, bool is_caller) {
    (void)is_caller;
    Team *team = context;
    const size_t thread = team->next_thread++;
    for (size_t stage = 0; stage < team->job->stage_count; stage++) {
        if (stage) lowgemm_wait_for_team();
        lowgemm_run_expert_stage(team->job, stage, thread);
    }
}

static void run_batch(const ExpertLayer *batch, size_t threads, void *scratch) {
    Team team = {lowgemm_start_expert_job(batch, threads, scratch), 0};
    if (threads > 1)
        lowgemm_run_team(threads, take_part, &team);
    else
        for (size_t stage = 0; stage < team.job->stage_count; stage++)
            lowgemm_run_expert_stage(team.job, stage, 0);
}

static ExpertLayer batch_of(const ExpertLayer *whole, size_t first, size_t rows) {
    ExpertLayer batch = *whole;
    lowgemm_input *x = &batch.x;
    x->rows = smaller(rows, x->rows - first);
    x->data = (const uint8_t *)x->data + first * x->stride * size_of_type(x->type);
    if (x->row_scales) x->row_scales += first;
    if (x->row_zero_points) x->row_zero_points += first;
    batch.ids += first * batch.used;
    if (batch.mix) batch.mix += first * batch.used;
    batch.y.data = output_row(&whole->y, batch.mix ? first : first * batch.used);
    return batch;
}

static lowgemm_status check_one_call(const ExpertLayer *layer) {
    if (layer->x.row_list || layer->y.row_list)
        return FAIL(LOWGEMM_UNSUPPORTED, "%s.row_list: only the stages take a list of rows",
                    layer->x.row_list ? "x" : "y");
    if (layer->pinned) return FAIL(LOWGEMM_UNSUPPORTED, "experts.pinned: only the stages take it");
    const Product output = shape_of_y(layer);
    const size_t choices = choices_of(layer);
    TRY(lowgemm_check_apart(&output, &layer->y, "experts.ids",
                            one_run(layer->ids, choices * sizeof *layer->ids)));
    TRY(lowgemm_check_apart(&output, &layer->y, "experts.mix",
                            one_run(layer->mix, choices * sizeof *layer->mix)));
    return lowgemm_check_input_apart(&output, &layer->y, &layer->x,
                                     layer->stacks[UP].weights->layout.k);
}

lowgemm_status lowgemm_controlled_route(const lowgemm_experts *experts, const lowgemm_input *x,
                                        const lowgemm_output *y, Control control) {
    ExpertLayer whole;
    TRY(lowgemm_make_layer(experts, x, &whole));
    TRY(lowgemm_bind_layer(&whole, y));
    TRY(check_one_call(&whole));
    TRY(lowgemm_resolve_threads(&control.threads));
    if (whole.x.rows == 0) return LOWGEMM_OK;
    size_t threads = lowgemm_expert_work(&whole) < WORK_PER_TEAM ? 1 : control.threads;
    if (!control.hosts_team) threads = lowgemm_team_size(threads);

    const size_t rows = divide_up(whole.x.rows, divide_up(choices_of(&whole), CHOICES_PER_BATCH));
    ExpertLayer batch = batch_of(&whole, 0, rows);
    size_t bytes;
    TRY(lowgemm_expert_job_bytes(&batch, threads, &bytes));
    void *scratch = malloc(bytes);
    if (!scratch) return FAIL(LOWGEMM_NO_MEMORY, "x: no memory for %zu bytes of scratch", bytes);
    for (size_t first = 0; first < whole.x.rows && !stop_wanted(&control); first += rows) {
        batch = batch_of(&whole, first, rows);
        run_batch(&batch, threads, scratch);
    }
    free(scratch);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_route(const lowgemm_experts *experts, const lowgemm_input *x,
                             const lowgemm_output *y, size_t threads) {
    return lowgemm_controlled_route(experts, x, y, (Control){.threads = threads});
}
