/* SSM_CONV. Its input has time innermost, so the host first transposes the new tokens onto the
 * state. Joined with that, we read them where they lie:
 *
 *     state, tokens -CONCAT-> SSM_CONV -> ADD of a bias -> SILU
 *                        `-> the last inputs -CPY-> cache
 */
#include "ops/joining.h"
#include "ops/table.h"

enum { FURTHEST = 48, TILE = 16 };

/* All but x's place and the states. The result is [channels, tokens, sequences]. */
static lowgemm_convolution describe(const ggml_tensor *op) {
    return (lowgemm_convolution){.struct_size = sizeof(lowgemm_convolution),
                                 .x.shape = {op->ne[2], 1, op->ne[1], op->ne[0]},
                                 .weights = op->src[1]->data,
                                 .taps = op->src[1]->ne[0]};
}

static bool is_dense_f32(const ggml_tensor *tensor) {
    return is_plain_f32(tensor) && ggml.is_contiguous(tensor);
}

static bool size_convolution(const ggml_tensor *op, size_t threads, size_t *bytes) {
    if (!is_operation(op, "SSM_CONV") || has_sources_from(op, 2) || has_parameters_from(op, 0))
        return false;
    const ggml_tensor *input = op->src[0], *weights = op->src[1];
    const lowgemm_convolution c = describe(op);
    return is_dense_f32(op) && is_plain_f32(input) && is_dense_f32(weights) && op->ne[3] == 1 &&
           input->ne[0] == op->ne[1] + weights->ne[0] - 1 && input->ne[1] == op->ne[0] &&
           input->ne[2] == op->ne[2] && row_count(weights) == op->ne[0] &&
           lowgemm_convolution_bytes(&c, threads, bytes) == LOWGEMM_OK;
}

/* ---- Joined ---- */

typedef struct {
    const ggml_tensor *concat, *store, *convolution, *bias;
    bool has_silu;
} Parts;

static Parts parts_of(const Step *step) {
    Parts parts = {.concat = step->nodes[0]};
    for (size_t i = 1; i < step->count; i++) {
        const ggml_tensor *op = step->nodes[i];
        if (is_operation(op, "CPY")) parts.store = op;
        if (is_operation(op, "SSM_CONV")) parts.convolution = op;
        if (is_operation(op, "ADD")) parts.bias = op->src[1];
        parts.has_silu |= is_operation(op, "UNARY");
    }
    if (!parts.convolution) give_up("a joined convolution has none");
    return parts;
}

/* In floats, between the sequences of [taps - 1, channels] or of that flattened. Otherwise 0. */
static size_t state_stride(const ggml_tensor *states, const ggml_tensor *concat) {
    const int64_t kept = concat->src[0]->ne[0], floats = kept * concat->ne[1];
    const bool is_flat = states->ne[0] == floats && row_count(states) == states->ne[1];
    const bool is_split = states->ne[0] == kept && states->ne[1] == concat->ne[1] &&
                          states->nb[1] == kept * sizeof(float) && states->ne[3] == 1;
    const size_t stride = states->nb[is_split ? 2 : 1] / sizeof(float);
    return is_plain_f32(states) && (is_flat || is_split) && stride >= (size_t)floats ? stride : 0;
}

static bool is_state_and_tokens(const ggml_tensor *concat) {
    const ggml_tensor *state = concat->src[0], *x = concat->src[1];
    const size_t row = x->ne[1] * sizeof(float);
    return !has_parameters_from(concat, 0) && is_dense_f32(concat) && state_stride(state, concat) &&
           x->type == host.type.f32 && x->nb[1] == sizeof(float) &&
           (x->ne[0] == 1 || x->nb[0] >= row) && (x->ne[2] == 1 || x->nb[2] >= row) &&
           !overlap(concat, state) && !overlap(concat, x);
}

static bool is_store(const ggml_tensor *copy, const ggml_tensor *concat) {
    const ggml_tensor *last = copy->src[0];
    return is_operation(copy, "CPY") && last->view_src == concat &&
           last->view_offs == concat->src[1]->ne[0] * sizeof(float) &&
           have_one_shape(last, concat->src[0]) &&
           !memcmp(last->nb, concat->nb, 3 * sizeof(size_t)) && state_stride(copy, concat) &&
           !may_touch(concat, copy);
}

/* Up to the convolution, whose index it returns; or -1. The store must precede all other work. */
static int take_readers(const Cursor *cursor, Step *step) {
    const ggml_tensor *concat = step->nodes[0];
    bool may_store = true;
    for (int i = cursor->at + 1; i < horizon(cursor, FURTHEST); i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (reads(op, concat)) {
            const bool stores = !does_nothing(op) && may_store && is_store(op, concat);
            take(cursor, step, (Member){.index = i, .role = stores ? WRITTEN : HIDDEN});
            if (!stores && !does_nothing(op)) return op->src[0] == concat ? i : -1;
        }
        may_store &= does_nothing(op);
    }
    return -1;
}

static bool is_same_values(const ggml_tensor *use, const ggml_tensor *op) {
    return (use == op || use->view_src == op) && use->data == op->data && is_dense_f32(use) &&
           element_count(use) == element_count(op);
}

static void take_followers(const Cursor *cursor, Step *step, int index) {
    const ggml_tensor *convolution = node_at(cursor, index), *latest = convolution;
    size_t count = step->count;
    for (int i = index + 1; i < horizon(cursor, FURTHEST) && !is_silu(latest); i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (does_nothing(op) && op->view_src != latest) continue;
        take(cursor, step, (Member){.index = i, .role = HIDDEN});
        if (does_nothing(op)) continue;
        const bool fits = is_silu(op) || (latest == convolution && adds_bias(op, latest->ne[0]));
        if (!fits || !is_same_values(op->src[0], latest) || !is_dense_f32(op)) break;
        latest = op;
        count = step->count;
    }
    step->count = count;
    step->members[count - 1].role = WRITTEN;
}

/* The allocator often gives the result the tokens' memory. It then waits in the CONCAT's. */
static bool match_joined(Cursor *cursor, Step *step) {
    const ggml_tensor *concat = node_at(cursor, cursor->at);
    if (!is_state_and_tokens(concat)) return false;
    take(cursor, step, (Member){.index = cursor->at, .role = HIDDEN});
    const int index = take_readers(cursor, step);
    if (index < 0 ||
        !size_convolution(node_at(cursor, index), cursor->threads, &step->scratch_bytes))
        return false;
    take_followers(cursor, step, index);
    if (!are_hidden_results_unread(cursor->graph, step)) return false;
    const Parts parts = parts_of(step);
    const ggml_tensor *weights = parts.convolution->src[1], *result = last_node(step);
    Member *last = &step->members[step->count - 1];
    if (weights->ne[0] != concat->src[0]->ne[0] + 1 || overlap(result, concat) ||
        any_on_the_way(cursor, last->index + 1, weights, may_write) ||
        any_on_the_way(cursor, last->index + 1, parts.bias, may_write))
        return false;
    if (any_on_the_way(cursor, index, result, may_touch))
        last->parking = (Parking){.is_used = true, .lodging = concat};
    step->stages = 1;
    return true;
}

static size_t start_joined(const Step *step, const Work *work) {
    const Parts parts = parts_of(step);
    const ggml_tensor *state = parts.concat->src[0], *x = parts.concat->src[1];
    const Parking *parking = &step->members[step->count - 1].parking;
    lowgemm_convolution c = describe(parts.convolution);
    c.x.data = x->data;
    c.x.byte_strides[0] = x->nb[2];
    c.x.byte_strides[2] = x->nb[0];
    c.bias = parts.bias ? parts.bias->data : NULL;
    c.activation = parts.has_silu ? LOWGEMM_SILU : LOWGEMM_IDENTITY;
    c.out = parking->is_used ? (float *)parked_bytes(parking, work) : last_node(step)->data;
    c.states.initial = state->data;
    c.states.initial_stride = state_stride(state, parts.concat);
    c.states.final = parts.store ? parts.store->data : NULL;
    c.states.final_stride = parts.store ? state_stride(parts.store, parts.concat) : 0;
    expect(lowgemm_convolution_prepare(&c, work->threads, work->scratch, step->scratch_bytes));
    return 1;
}

static void run_joined(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    expect(lowgemm_convolution_run(work->scratch, step->scratch_bytes, thread));
}

const Operation JOINED_CONVOLUTION = {.name = "joined convolution",
                                      .first_nodes = "CONCAT",
                                      .match = match_joined,
                                      .start = start_joined,
                                      .run = run_joined};

/* ---- Alone, with the same bits. A first stage transposes the tokens into the result. ---- */

/* They come before lowgemm's own scratch. */
static size_t states_bytes(const ggml_tensor *op) {
    return (op->src[1]->ne[0] - 1) * op->ne[0] * op->ne[2] * sizeof(float);
}

static bool match_alone(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    if (!size_convolution(op, cursor->threads, &step->scratch_bytes) || overlap(op, op->src[0]) ||
        overlap(op, op->src[1]))
        return false;
    take(cursor, step, (Member){.index = cursor->at});
    step->scratch_bytes += states_bytes(op);
    step->stages = 2;
    return true;
}

static size_t start_alone(const Step *step, const Work *work) {
    const ggml_tensor *op = step->nodes[0];
    const size_t skip = states_bytes(op);
    lowgemm_convolution c = describe(op);
    c.x.data = c.out = op->data;
    c.states.initial = (const float *)work->scratch;
    expect(lowgemm_convolution_prepare(&c, work->threads, work->scratch + skip,
                                       step->scratch_bytes - skip));
    return 2;
}

static void split_input(const ggml_tensor *op, float *states, int64_t first, int64_t end) {
    const int64_t kept = op->src[1]->ne[0] - 1, channels = op->ne[0], tokens = op->ne[1];
    for (int64_t sequence = 0; sequence < op->ne[2]; sequence++)
        for (int64_t t0 = 0; t0 < tokens; t0 += TILE)
            for (int64_t channel = first; channel < end; channel++) {
                const float *from = address(op->src[0], 0, channel, sequence, 0);
                float *to = address(op, channel, 0, sequence, 0);
                for (int64_t i = 0; t0 == 0 && i < kept; i++)
                    states[(sequence * channels + channel) * kept + i] = from[i];
                for (int64_t t = t0; t < t0 + TILE && t < tokens; t++)
                    to[t * channels] = from[kept + t];
            }
}

static void run_alone(const Step *step, const Work *work, size_t stage, size_t thread) {
    const ggml_tensor *op = step->nodes[0];
    const size_t skip = states_bytes(op);
    if (stage == 0)
        split_input(op, (float *)work->scratch, share_start(op->ne[0], work, thread),
                    share_start(op->ne[0], work, thread + 1));
    else
        expect(lowgemm_convolution_run(work->scratch + skip, step->scratch_bytes - skip, thread));
}

const Operation CONVOLUTION = {.name = "convolution",
                               .first_nodes = "SSM_CONV",
                               .match = match_alone,
                               .start = start_alone,
                               .run = run_alone};
