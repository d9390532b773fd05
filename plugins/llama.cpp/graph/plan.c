#include "graph/plan.h"

#include <stdlib.h>

#include "graph/first_use.h"
#include "ops/table.h"
#include "weights/buffer.h"

/* A weight that any node writes is left to the host in all of them. */
static void settle_weights(const ggml_cgraph *graph) {
    pack_at_first_use(graph);
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *op = graph->nodes[i];
        settle_buffer_of(op);
        for (size_t j = 0; j < GGML_MAX_SRC; j++)
            if (op->src[j]) settle_buffer_of(op->src[j]);
        if (!does_nothing(op)) lend(op, op, true);
    }
}

static void lend_sources(const Step *step) {
    for (size_t i = 0; i < step->count; i++) {
        const ggml_tensor *op = step->nodes[i];
        for (size_t j = step->members[i].matrices ? 1 : 0; j < GGML_MAX_SRC; j++)
            if (op->src[j]) lend(op->src[j], op, false);
    }
}

/* A parked result is taken again at its own place. */
static Step next_step(Cursor *cursor, ggml_tensor **nodes, Member *members) {
    Step step = {.nodes = nodes, .members = members};
    step.operation = match_table(cursor, &step);
    if (!step.operation) take(cursor, &step, (Member){.index = cursor->at});
    for (const Member *member = members; member < members + step.count; member++)
        if (!member->parked_end || member->index == cursor->at)
            cursor->takers[member->index] = step.operation;
    lend_sources(&step);
    return step;
}

static bool continues_last_step(const Plan *plan, const Step *step) {
    return plan->count && step->operation && step->operation->uses_hosts_kernels &&
           plan->steps[plan->count - 1].operation == step->operation;
}

Plan make_plan(const ggml_cgraph *graph, size_t threads, bool keeps_nodes_apart) {
    settle_weights(graph);
    size_t active = 0, listed = 0;
    for (int i = 0; i < graph->n_nodes; i++) active += !does_nothing(graph->nodes[i]);
    Plan plan = {.steps = allocate(active, sizeof(Step)),
                 .takers = (const Operation **)allocate(graph->n_nodes, sizeof(void *)),
                 .threads = threads,
                 .nodes = (ggml_tensor **)allocate(2 * active, sizeof(void *)),
                 .members = allocate(2 * active, sizeof(Member)),
                 .snapshot = take_snapshot(graph),
                 .epoch = weights_epoch};
    Cursor cursor = {.graph = graph,
                     .threads = threads,
                     .takers = plan.takers,
                     .parked_ends = allocate(graph->n_nodes, sizeof(size_t))};
    for (; cursor.at < graph->n_nodes; cursor.at++) {
        if (plan.takers[cursor.at] || does_nothing(graph->nodes[cursor.at])) continue;
        const Step step = next_step(&cursor, plan.nodes + listed, plan.members + listed);
        listed += step.count;
        if (!keeps_nodes_apart && continues_last_step(&plan, &step))
            plan.steps[plan.count - 1].count += step.count;
        else
            plan.steps[plan.count++] = step;
        plan.scratch_bytes = most(plan.scratch_bytes, step.scratch_bytes);
        plan.spare_bytes = most(plan.spare_bytes, cursor.spare_bytes);
    }
    free(cursor.parked_ends);
    return plan;
}

void free_plan(const Plan *plan) {
    free(plan->steps);
    free((void *)plan->takers);
    free((void *)plan->nodes);
    free(plan->members);
    free_snapshot(&plan->snapshot);
}

/* The graph may be a piece of one whose other nodes have come to read a hidden result. */
bool still_holds(const Plan *plan, const ggml_cgraph *graph, size_t threads) {
    if (plan->threads != threads || plan->epoch != weights_epoch ||
        !is_as_in_snapshot(graph, &plan->snapshot))
        return false;
    for (const Step *step = plan->steps; step < plan->steps + plan->count; step++)
        if (step->hides_results &&
            !is_only_last_read(graph, step->members[0].index, step->members[step->count - 1].index))
            return false;
    return true;
}
