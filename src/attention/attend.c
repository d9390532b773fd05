/* Attention in one call, on OpenMP's threads. */
#include "attention/attend.h"

#include "attention/job.h"
#include "errors.h"
#include "float_state.h"
#include "threads.h"

#include <stdlib.h>

typedef struct {
    Job *job;
    const Control *control;
} Team;

static void join(void *context, bool is_caller) {
    const Team *team = context;
    lowgemm_work_on(team->job, is_caller ? team->control : NULL);
}

/* A float multiply-add takes about four times as long as one of the product's. */
static lowgemm_status measure(const lowgemm_attention *attention, Problem *problem, size_t *threads,
                              size_t *bytes) {
    TRY(lowgemm_make_problem(attention, problem));
    TRY(lowgemm_check_memory(problem, NULL, 0));
    TRY(lowgemm_resolve_threads(threads));
    const bool is_small = 4 * lowgemm_attention_work(problem) < (double)WORK_PER_TEAM;
    *threads = is_small ? 1 : lowgemm_team_size(*threads);
    return lowgemm_job_bytes(problem, *threads, bytes);
}

lowgemm_status lowgemm_controlled_attend(const lowgemm_attention *attention, Control control) {
    Problem problem;
    size_t bytes = 0;
    FloatState caller = enter_default_float_state();
    const lowgemm_status status = measure(attention, &problem, &control.threads, &bytes);
    restore_float_state(caller);
    TRY(status);
    void *scratch = malloc(bytes);
    if (!scratch) return FAIL(LOWGEMM_NO_MEMORY, "q: no memory for %zu bytes of scratch", bytes);
    Team team = {lowgemm_start_job(&problem, control.threads, scratch), &control};
    if (control.threads > 1)
        lowgemm_run_team(control.threads, join, &team);
    else
        join(&team, true);
    free(scratch);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_attend(const lowgemm_attention *attention, size_t threads) {
    return lowgemm_controlled_attend(attention, (Control){.threads = threads});
}
