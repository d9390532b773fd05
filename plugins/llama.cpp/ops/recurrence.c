/* The recurrent nodes, with the state read and written in the host's cache where the graph allows:
 *
 *     cache -GET_ROWS-> state -> the node -> outputs | states -CPY-> cache
 */
#include "ops/recurrence.h"

#include <math.h>

#include "ops/joining.h"
#include "ops/table.h"

enum { FURTHEST_READER = 96, FURTHEST_STORE = 24 };

static void take_as(const Cursor *cursor, Step *step, int index, bool is_hidden) {
    take(cursor, step, (Member){.index = index, .role = is_hidden ? HIDDEN : BYSTANDER});
}

/* ---- A GET_ROWS that only a delta net reads. Its step just keeps the indexes. ---- */

static bool is_state_of(const ggml_tensor *op, const ggml_tensor *rows) {
    if (!is_operation(op, "GATED_DELTA_NET") || !is_recurrence_we_run(op)) return false;
    for (size_t i = 0; i < DELTA_STATE; i++)
        if (owner_of(op->src[i]) == rows) return false;
    const lowgemm_recurrence r = describe_recurrence(op);
    return owner_of(op->src[DELTA_STATE]) == rows && r.states.initial == rows->data &&
           floats_a_state(&r) == (size_t)rows->ne[0] && !overlap(op, rows->src[0]);
}

static bool match_rows(Cursor *cursor, Step *step) {
    const ggml_tensor *rows = node_at(cursor, cursor->at), *cache = rows->src[0],
                      *ids = rows->src[1];
    if (!is_plain_f32(cache) || !ggml.is_contiguous(cache) || row_count(cache) != cache->ne[1] ||
        row_count(ids) != 1 || !has_dense_rows(ids) || has_sources_from(rows, 2))
        return false;
    take_as(cursor, step, cursor->at, true);
    for (int i = cursor->at + 1; i < horizon(cursor, FURTHEST_READER); i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (may_write(op, cache)) return false;
        if (!reads(op, rows)) continue;
        take_as(cursor, step, i, op->view_src == rows);
        if (does_nothing(op)) continue;
        if (!is_state_of(op, rows) || !are_hidden_results_unread(cursor->graph, step)) return false;
        step->members->parking = park(cursor, ggml.nbytes(ids), i);
        return true;
    }
    return false;
}

static void keep_indexes(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage, (void)thread;
    const ggml_tensor *ids = step->nodes[0]->src[1];
    memcpy(parked_bytes(&step->members->parking, work), ids->data, ggml.nbytes(ids));
}

const Operation DEFERRED_ROWS = {
    .name = "deferred rows", .first_nodes = "GET_ROWS", .match = match_rows, .run = keep_indexes};

/* Where that has left them, if it has. */
static Parking indexes_for(const Cursor *cursor, const ggml_tensor *op) {
    const ggml_tensor *rows = is_operation(op, "SSM_SCAN") ? NULL : owner_of(op->src[DELTA_STATE]);
    for (int i = cursor->at - 1; i >= 0 && i >= cursor->at - FURTHEST_READER; i--)
        if (node_at(cursor, i) == rows && cursor->takers[i] == &DEFERRED_ROWS)
            return cursor->parkings[i];
    return (Parking){0};
}

/* ---- The CPY of the states ---- */

/* To [state, sequences, snapshots], in rows that are apart from all else. */
static bool is_store(const ggml_tensor *copy, const ggml_tensor *op) {
    const lowgemm_recurrence r = describe_recurrence(op);
    const ggml_tensor *from = copy->src[0];
    if (!is_operation(copy, "CPY") || from->view_src != op || from->data != r.states.final ||
        !ggml.is_contiguous(from) || !is_plain_f32(copy) || !has_plain_rows(copy) ||
        (size_t)copy->ne[0] != floats_a_state(&r) || (size_t)copy->ne[1] != r.v.shape[0] ||
        (size_t)copy->ne[2] > r.states.snapshots || copy->ne[3] != 1 || overlap(copy, op))
        return false;
    return (copy->ne[1] == 1 || copy->nb[1] >= copy->ne[0] * sizeof(float)) &&
           (copy->ne[2] == 1 || copy->nb[2] >= copy->ne[1] * copy->nb[1]);
}

/* After a scan, llama.cpp gathers states that mostly nothing reads. */
static bool take_store(const Cursor *cursor, Step *step) {
    const ggml_tensor *op = step->nodes[0], *unread = NULL, *copy = NULL;
    const lowgemm_recurrence r = describe_recurrence(op);
    step->members->role = HIDDEN;
    for (int i = cursor->at + 1; i < horizon(cursor, FURTHEST_STORE); i++) {
        const ggml_tensor *next = node_at(cursor, i);
        if (does_nothing(next)) {
            if (next->view_src == op)
                take_as(cursor, step, i,
                        next->view_offs + ggml.nbytes(next) >
                            floats_of_outputs(&r) * sizeof(float));
            else if (unread && reads(next, unread))
                take_as(cursor, step, i, next->view_src == unread);
        } else if (copy) {
            continue;
        } else if (next->op == host.op.get_rows && !unread && !reads(next, op)) {
            take_as(cursor, step, i, (unread = next) != NULL);
        } else if (is_store(next, op)) {
            take(cursor, step, (Member){.index = i});
            copy = next;
        } else {
            return false;
        }
    }
    return copy && are_hidden_results_unread(cursor->graph, step);
}

static const ggml_tensor *store_in(const Step *step) {
    for (size_t i = 1; i < step->count; i++)
        if (step->members[i].role == WRITTEN) return step->nodes[i];
    return NULL;
}

/* ---- The row ---- */

/* Sequences may start from a cell that another is to write. Then the states go to the node's own
 * memory, and a second stage copies them. */
static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    if (!is_recurrence_we_run(op)) return false;
    const Member member = {.index = cursor->at, .parking = indexes_for(cursor, op)};
    take(cursor, step, member);
    if (!take_store(cursor, step)) step->count = 1, *step->members = member;
    const lowgemm_recurrence r = describe_recurrence(op);
    expect(lowgemm_recurrence_bytes(&r, cursor->threads, &step->scratch_bytes));
    step->stages = store_in(step) && r.v.shape[0] > 1 ? 2 : 1;
    return true;
}

static bool prepare(const lowgemm_recurrence *r, const Step *step, const Work *work) {
    return lowgemm_recurrence_prepare(r, work->threads, work->scratch, step->scratch_bytes) ==
           LOWGEMM_OK;
}

static size_t start(const Step *step, const Work *work) {
    const ggml_tensor *op = step->nodes[0], *store = store_in(step);
    lowgemm_recurrence r = describe_recurrence(op);
    if (step->members->parking.is_used) {
        const ggml_tensor *cache = owner_of(op->src[DELTA_STATE])->src[0];
        r.states.initial = cache->data;
        r.states.initial_cells = (const int32_t *)parked_bytes(&step->members->parking, work);
        r.states.cells = cache->ne[1];
    }
    if (store) {
        r.states.snapshots = store->ne[2];
        lowgemm_recurrence direct = r;
        direct.states.final = store->data;
        direct.states.final_stride = store->nb[1] / sizeof(float);
        direct.states.snapshot_stride = store->nb[2] / sizeof(float);
        if (prepare(&direct, step, work)) return 1;
    }
    if (prepare(&r, step, work)) return store ? 2 : 1;
    complain("%s gives NaN: %s", ggml.op_name(op->op), lowgemm_last_error());
    fill(op->data, element_count(op), NAN);
    return 0;
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    if (stage == 0) {
        expect(lowgemm_recurrence_run(work->scratch, step->scratch_bytes, thread));
        return;
    }
    const ggml_tensor *store = store_in(step);
    const float *states = store->src[0]->data;
    const int64_t floats = store->ne[0], first = share_start(floats, work, thread);
    for (int64_t row = 0; row < row_count(store); row++)
        memcpy(row_at(store, row) + first, states + row * floats + first,
               (share_start(floats, work, thread + 1) - first) * sizeof(float));
}

const Operation RECURRENCE = {.name = "recurrence",
                              .first_nodes = "GATED_DELTA_NET SSM_SCAN",
                              .match = match,
                              .start = start,
                              .run = run};
