#include "graph/plan.h"

#include <stdlib.h>

#include "graph/first_use.h"
#include "ops/floats.h"
#include "ops/joining.h"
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

/* A product that was parked has no more use for its weight. */
static void lend_sources(const ggml_tensor *op, const Member *member) {
    const bool is_packed = (member->matrices || (member->parking.is_used && is_product(op))) &&
                           is_packable(op->src[0]);
    for (size_t i = is_packed; i < GGML_MAX_SRC && !does_nothing(op); i++)
        if (op->src[i]) lend(op->src[i], op, false);
}

/* A result that is parked ahead is taken again at its own place. */
static Step next_step(Cursor *cursor, ggml_tensor **nodes, Member *members) {
    Step step = {.nodes = nodes, .members = members};
    step.operation = match_table(cursor, &step);
    if (!step.operation) take(cursor, &step, (Member){.index = cursor->at});
    for (const Member *member = members; member < members + step.count; member++) {
        if (member->role == BYSTANDER) continue;
        lend_sources(node_at(cursor, member->index), member);
        cursor->parkings[member->index] = member->parking;
        if (!member->parking.is_used || member->index == cursor->at)
            cursor->takers[member->index] = step.operation;
    }
    return step;
}

static bool hides_results(const Step *step) {
    for (size_t i = 0; i < step->count; i++)
        if (step->members[i].role == HIDDEN) return true;
    return false;
}

static bool continues_last_step(const Plan *plan, const Step *step) {
    return plan->count && step->operation && step->operation->uses_hosts_kernels &&
           plan->steps[plan->count - 1].operation == step->operation;
}

Plan make_plan(const ggml_cgraph *graph, size_t threads, bool keeps_nodes_apart) {
    settle_weights(graph);
    size_t active = 0, listed = 0;
    for (int i = 0; i < graph->n_nodes; i++) active += !does_nothing(graph->nodes[i]);
    /* A node may be listed where it runs, where it is parked, and as each source's bystander. */
    const size_t room = (2 + GGML_MAX_SRC) * (size_t)graph->n_nodes + MOST_JOINED + 1;
    Plan plan = {.steps = allocate(active, sizeof(Step)),
                 .takers = (const Operation **)allocate(graph->n_nodes, sizeof(void *)),
                 .threads = threads,
                 .nodes = (ggml_tensor **)allocate_unset(room, sizeof(void *)),
                 .members = allocate_unset(room, sizeof(Member)),
                 .snapshot = take_snapshot(graph),
                 .epoch = weights_epoch};
    Cursor cursor = {.graph = graph,
                     .threads = threads,
                     .takers = plan.takers,
                     .parkings = allocate(graph->n_nodes, sizeof(Parking))};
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
    plan.borrowed = cursor.borrowed;
    free(cursor.parkings);
    return plan;
}

void free_plan(const Plan *plan) {
    free(plan->steps);
    free((void *)plan->takers);
    free((void *)plan->nodes);
    free(plan->members);
    give_back(plan->borrowed);
    free_snapshot(&plan->snapshot);
}

/* The graph may be a piece of one whose other nodes have come to read a hidden result. */
bool still_holds(const Plan *plan, const ggml_cgraph *graph, size_t threads) {
    if (plan->threads != threads || plan->epoch != weights_epoch ||
        !is_as_in_snapshot(graph, &plan->snapshot))
        return false;
    for (const Step *step = plan->steps; step < plan->steps + plan->count; step++)
        if (hides_results(step) && !are_hidden_results_unread(graph, step)) return false;
    return true;
}
