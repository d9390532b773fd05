/* Shares the tasks among threads, and offers that as the public stages. The scratch holds
 *
 *     the Job | a workspace for each thread | a count for each bundle | each row's splits
 *
 * and has the last two only where tasks may share a row's splits. */
#include "attention/job.h"

#include "attention/task.h"
#include "errors.h"
#include "float_state.h"
#include "threads.h"

#include <stdatomic.h>

#define JOB_MAGIC 0x6c6f77617474656eU

struct Job {
    _Alignas(LINE) atomic_size_t next_worker;
    atomic_size_t next_task;
    uint64_t magic; /* mixed with the address, since the job holds pointers into its scratch */
    size_t scratch_bytes, workspace_bytes;
    Problem problem;
    Plan plan;
    uint8_t *workspaces, *partials;
    atomic_size_t *finished_runs;
};

/* No plan has more bundles than rows. */
static size_t all_rows(const Problem *p) {
    return p->batches * p->kv_heads * p->rows;
}

lowgemm_status lowgemm_job_bytes(const Problem *p, size_t threads, size_t *bytes) {
    const size_t workers = all_rows(p) ? threads : 0;
    double needed = LINE + sizeof(Job) + (double)workers * (double)lowgemm_workspace_bytes(p);
    if (lowgemm_may_split(p, threads))
        needed +=
            (double)all_rows(p) * (sizeof(atomic_size_t) + (double)divide_up(p->keys, SPLIT_KEYS) *
                                                               (double)partial_bytes(p));
    if (needed > (double)(PTRDIFF_MAX / 2) || needed > 0x1p52)
        return FAIL(LOWGEMM_INVALID, "k: scratch for %zu keys overflows the address space",
                    p->keys);
    *bytes = (size_t)needed;
    return LOWGEMM_OK;
}

static Job *job_in(void *scratch) {
    return (Job *)((uint8_t *)scratch + gap_to(scratch, LINE));
}

Job *lowgemm_start_job(const Problem *problem, size_t threads, void *scratch) {
    Job *job = job_in(scratch);
    job->magic = JOB_MAGIC ^ (uintptr_t)job;
    job->problem = *problem;
    job->plan = lowgemm_plan_tasks(problem, threads);
    job->workspace_bytes = lowgemm_workspace_bytes(problem);
    job->workspaces = (uint8_t *)(job + 1);
    job->finished_runs =
        (atomic_size_t *)(job->workspaces + job->plan.workers * job->workspace_bytes);
    const size_t counts = job->plan.split_runs > 1 ? job->plan.bundles : 0;
    for (size_t i = 0; i < counts; i++) atomic_init(&job->finished_runs[i], 0);
    job->partials = (uint8_t *)(job->finished_runs + counts);
    atomic_init(&job->next_worker, 0);
    atomic_init(&job->next_task, 0);
    return job;
}

/* Whoever finishes a bundle's last run merges it, so no thread waits for another. */
void lowgemm_work_on(Job *job, const Control *control) {
    const Plan *plan = &job->plan;
    const size_t worker = job->next_worker++, tasks = plan->bundles * plan->split_runs;
    if (worker >= plan->workers) return;
    uint8_t *workspace = job->workspaces + worker * job->workspace_bytes;
    for (size_t task; (task = job->next_task++) < tasks;) {
        const size_t bundle = task / plan->split_runs;
        FloatState caller = enter_default_float_state();
        lowgemm_run_task(&job->problem, plan, bundle, task % plan->split_runs, workspace,
                         job->partials);
        if (plan->split_runs > 1 && ++job->finished_runs[bundle] == plan->split_runs)
            lowgemm_merge_bundle(&job->problem, plan, bundle, job->partials);
        restore_float_state(caller);
        if (control && stop_wanted(control)) job->next_task = tasks;
    }
}

static lowgemm_status measure(const lowgemm_attention *attention, Problem *problem, size_t *threads,
                              size_t *bytes) {
    FloatState caller = enter_default_float_state();
    lowgemm_status status = lowgemm_make_problem(attention, problem);
    if (status == LOWGEMM_OK) status = lowgemm_resolve_threads(threads);
    if (status == LOWGEMM_OK) status = lowgemm_job_bytes(problem, *threads, bytes);
    restore_float_state(caller);
    return status;
}

lowgemm_status lowgemm_attention_bytes(const lowgemm_attention *attention, size_t threads,
                                       size_t *scratch_bytes) {
    Problem problem;
    TRY(check_pointer("scratch_bytes", scratch_bytes));
    return measure(attention, &problem, &threads, scratch_bytes);
}

lowgemm_status lowgemm_attention_prepare(const lowgemm_attention *attention, size_t threads,
                                         void *scratch, size_t scratch_bytes) {
    Problem problem;
    size_t needed;
    TRY(measure(attention, &problem, &threads, &needed));
    TRY(check_scratch(scratch, scratch_bytes, needed));
    TRY(lowgemm_check_memory(&problem, scratch, needed));
    lowgemm_start_job(&problem, threads, scratch)->scratch_bytes = needed;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_attention_run(void *scratch, size_t scratch_bytes) {
    TRY(check_scratch(scratch, scratch_bytes, LINE + sizeof(Job)));
    Job *job = job_in(scratch);
    if (job->magic != (JOB_MAGIC ^ (uintptr_t)job))
        return FAIL(LOWGEMM_INVALID,
                    "scratch: expected what lowgemm_attention_prepare wrote at this address");
    TRY(check_scratch(scratch, scratch_bytes, job->scratch_bytes));
    lowgemm_work_on(job, NULL);
    return LOWGEMM_OK;
}
