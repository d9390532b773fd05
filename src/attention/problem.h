/* Attention's arguments once they are checked, and how the work is cut into tasks.
 *
 * The rows of a kv head are its group's query heads, query after query. A task takes a run of those
 * rows, for some kv heads of one batch, over a run of splits. A split is SPLIT_KEYS keys at a fixed
 * position: each has a softmax of its own, and a row's splits are merged in order. So the bits are
 * the same whether one task takes all of them or several tasks share them. */
#ifndef LOWGEMM_ATTENTION_PROBLEM_H
#define LOWGEMM_ATTENTION_PROBLEM_H

#include "job/job.h"
#include "job/tensors.h"
#include "kernels/contract.h"

enum { SPLIT_SHEETS = 8, SPLIT_KEYS = SPLIT_SHEETS * SHEET };
enum { ROW_UNIT = 24 }; /* whole tiles and vectors */

typedef struct {
    Call call;
    /* Strides are resolved, and are 0 for an axis of one. The scale is resolved too. */
    lowgemm_attention given;
    lowgemm_tensor out;
    bool has_mask;
    size_t batches, kv_heads, group, queries, keys, d, dv;
    size_t rows; /* of one kv head */
    const Attention *kernel;
    size_t most_rows; /* of a task, over all its heads */
} Problem;

/* A bundle is the tasks that differ only in their splits. */
typedef struct {
    size_t task_heads, task_rows, task_splits; /* at most */
    size_t head_runs, row_runs, split_runs;
    size_t splits, bundles;
} Plan;

/* ---- arguments.c ---- */

/* Checks all but the pointers and what they point to. */
lowgemm_status lowgemm_make_problem(const lowgemm_attention *attention, Problem *problem);

/* Checks those, and that neither `out` nor the scratch overlaps anything. */
lowgemm_status lowgemm_check_attention_memory(const Call *call, size_t part, size_t parts);

/* ---- plan.c ---- */

Plan lowgemm_plan_tasks(const Problem *problem, size_t threads);

/* Whether tasks may share a row's splits on up to so many threads. */
bool lowgemm_may_split(const Problem *problem, size_t threads);

#endif
