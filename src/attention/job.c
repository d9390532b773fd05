/* Attention as a job of one stage, whose parts are the tasks. Its scratch holds
 *
 *     the Progress | a workspace for each thread | a count for each bundle | each row's splits
 *
 * and has the last two only where tasks may share a row's splits. */
#include "attention/task.h"
#include "base/errors.h"
#include "base/float_state.h"
#include "platform/threads.h"

enum { FLOAT_COST = 4, CELLS_PER_CHECK = 1 << 16 };

typedef struct {
    _Alignas(LINE) atomic_size_t arrivals; /* of a host's threads, which bring no number */
    Plan plan;
    size_t workspace_bytes;
    uint8_t *partials;
    atomic_size_t *finished_runs;
} Progress;

/* No plan has more bundles than rows. */
static uint64_t state_bytes(const Call *call, size_t rows, size_t threads) {
    const Problem *p = (const Problem *)call;
    double bytes =
        sizeof(Progress) + (rows ? (double)threads * (double)lowgemm_workspace_bytes(p) : 0);
    if (lowgemm_may_split(p, threads))
        bytes += (double)rows * (sizeof(atomic_size_t) +
                                 (double)divide_up(p->keys, SPLIT_KEYS) * (double)partial_bytes(p));
    return bytes > 0x1p52 ? TOO_MANY_BYTES : (uint64_t)bytes;
}

static void start(Job *job) {
    const Problem *p = (const Problem *)job->call;
    Progress *progress = job->state;
    const Plan plan = lowgemm_plan_tasks(p, job->threads);
    *progress =
        (Progress){.plan = plan, .workspace_bytes = job->rows ? lowgemm_workspace_bytes(p) : 0};
    progress->finished_runs =
        (void *)((uint8_t *)(progress + 1) + job->threads * progress->workspace_bytes);
    const size_t counts = plan.split_runs > 1 ? plan.bundles : 0;
    for (size_t i = 0; i < counts; i++) atomic_init(&progress->finished_runs[i], 0);
    progress->partials = (uint8_t *)(progress->finished_runs + counts);
    add_stage(job, 0, plan.bundles * plan.split_runs);
}

/* Whoever finishes a bundle's last run merges it, so no thread waits for another. */
static void run(Job *job, Part part) {
    const Problem *p = (const Problem *)job->call;
    Progress *progress = job->state;
    const Plan *plan = &progress->plan;
    const size_t bundle = part.index / plan->split_runs;
    lowgemm_run_task(p, plan, bundle, part.index % plan->split_runs,
                     (uint8_t *)(progress + 1) + part.thread * progress->workspace_bytes,
                     progress->partials);
    if (plan->split_runs > 1 && ++progress->finished_runs[bundle] == plan->split_runs)
        lowgemm_merge_bundle(p, plan, bundle, progress->partials);
}

static const Operation ATTENTION = {"lowgemm_attention_prepare",
                                    sizeof(Problem),
                                    lowgemm_check_attention_memory,
                                    NULL,
                                    state_bytes,
                                    start,
                                    run};

/* ---- The calls ---- */

static lowgemm_status describe(const lowgemm_attention *attention, Problem *p) {
    FloatState caller = enter_default_float_state();
    const lowgemm_status status = lowgemm_make_problem(attention, p);
    if (status == LOWGEMM_OK) {
        p->most_rows = lowgemm_most_rows(p);
        const size_t rows = p->batches * p->kv_heads * p->rows;
        const double work = FLOAT_COST * (double)rows * (double)p->keys * (double)(p->d + p->dv);
        p->call =
            (Call){.operation = &ATTENTION,
                   .rows = rows,
                   .work = (uint64_t)(work < 0x1p62 ? work : 0x1p62),
                   .check_parts = rows ? p->batches * p->given.listed_keys / CELLS_PER_CHECK : 0};
    }
    restore_float_state(caller);
    return status;
}

lowgemm_status lowgemm_attend_on(const lowgemm_attention *attention,
                                 const lowgemm_executor *executor) {
    Problem problem;
    TRY(describe(attention, &problem));
    return lowgemm_execute(&problem.call, executor);
}

lowgemm_status lowgemm_attention_bytes(const lowgemm_attention *attention, size_t threads,
                                       size_t *scratch_bytes) {
    Problem problem;
    TRY(describe(attention, &problem));
    TRY(lowgemm_resolve_threads(&threads));
    return lowgemm_job_bytes(&problem.call, threads, scratch_bytes);
}

lowgemm_status lowgemm_attention_prepare(const lowgemm_attention *attention, size_t threads,
                                         void *scratch, size_t scratch_bytes) {
    Problem problem;
    size_t stages;
    TRY(describe(attention, &problem));
    TRY(lowgemm_resolve_threads(&threads));
    return lowgemm_prepare_job(&problem.call, threads, false, scratch, scratch_bytes, &stages);
}

lowgemm_status lowgemm_attention_run(void *scratch, size_t scratch_bytes) {
    Job *job;
    TRY(lowgemm_find_job(&ATTENTION, scratch, scratch_bytes, &job));
    const size_t thread = ((Progress *)job->state)->arrivals++;
    return thread < job->threads ? lowgemm_run_stage(job, 0, thread) : LOWGEMM_OK;
}
