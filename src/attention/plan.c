/* Chooses the tasks. That decides the speed, and never the bits. */
#include "attention/problem.h"

/* Enough for fast threads to make up for slow ones, and for short causal rows. */
enum { TASKS_PER_THREAD = 4 };

/* Every task widens its keys anew, so fewer rows than this are a last resort. */
enum { GOOD_ROWS = 96 };

/* Beyond this, the splits' results would take over a quarter of the cache's size. */
enum { MOST_SPLIT_ROWS = 128 };

bool lowgemm_may_split(const Problem *p, size_t threads) {
    return threads > 1 && p->keys > SPLIT_KEYS && p->rows <= MOST_SPLIT_ROWS &&
           p->batches < threads * TASKS_PER_THREAD;
}

/* The longest run that cuts `count` into at least so many, if it can be. */
static size_t run_for(size_t count, size_t runs) {
    return larger(count / runs, 1);
}

static size_t rows_per_task(const Problem *p, size_t other_runs, size_t threads, size_t wanted) {
    size_t most = p->most_rows;
    while (most > ROW_UNIT &&
           other_runs * divide_up(p->rows, most) < (most > GOOD_ROWS ? wanted : threads))
        most -= ROW_UNIT;
    if (p->rows <= most) return p->rows;
    return round_up(divide_up(p->rows, divide_up(p->rows, most)), ROW_UNIT);
}

/* Keys are cut before heads are: hosts store a key's heads side by side, and a task that has them
 * all reads whole runs of memory. */
Plan lowgemm_plan_tasks(const Problem *p, size_t threads) {
    Plan plan = {.splits = larger(divide_up(p->keys, SPLIT_KEYS), 1), .split_runs = 1};
    if (!p->batches || !p->rows) return plan;
    const size_t wanted = threads > 1 ? threads * TASKS_PER_THREAD : 1;

    plan.task_splits = plan.splits;
    if (lowgemm_may_split(p, threads))
        plan.task_splits = run_for(plan.splits, divide_up(wanted, p->batches));
    plan.split_runs = divide_up(plan.splits, plan.task_splits);

    plan.task_rows = rows_per_task(p, p->batches * plan.split_runs * p->kv_heads, threads, wanted);
    plan.row_runs = divide_up(p->rows, plan.task_rows);

    const size_t so_far = p->batches * plan.split_runs * plan.row_runs;
    plan.task_heads = smaller(run_for(p->kv_heads, divide_up(wanted, so_far)),
                              plan.row_runs > 1 ? 1 : p->most_rows / plan.task_rows);
    plan.head_runs = divide_up(p->kv_heads, plan.task_heads);

    plan.bundles = p->batches * plan.head_runs * plan.row_runs;
    return plan;
}
