/* Reads the recurrent nodes. Their meaning has changed among hosts, as in which heads share a key,
 * so the first of each kind has a small copy of its form run on both sides. */
#include <stdatomic.h>

#include "ops/recurrence.h"

static bool is_delta_net(const ggml_tensor *op) {
    return is_operation(op, "GATED_DELTA_NET");
}

/* From ggml's [size, heads, tokens, sequences]. */
static lowgemm_tensor by_head(const ggml_tensor *tensor) {
    const int64_t *ne = tensor->ne;
    const size_t *nb = tensor->nb;
    return (lowgemm_tensor){
        tensor->data, {ne[3], ne[1], ne[2], ne[0]}, {nb[3], nb[1], nb[2]}, LOWGEMM_F32};
}

/* Older hosts have no parameter, and one snapshot. */
static size_t snapshots_in(const ggml_tensor *op) {
    return op->op_params[0] > 0 ? op->op_params[0] : 1;
}

lowgemm_recurrence describe_recurrence(const ggml_tensor *op) {
    ggml_tensor *const *src = op->src;
    lowgemm_recurrence r = {.struct_size = sizeof r, .out = op->data};
    if (is_delta_net(op)) {
        r.q = by_head(src[DELTA_Q]), r.k = by_head(src[DELTA_K]), r.v = by_head(src[DELTA_V]);
        r.g = by_head(src[DELTA_G]), r.beta = by_head(src[DELTA_BETA]);
        r.states.initial = src[DELTA_STATE]->data;
        r.tiles_heads = true;
    } else {
        const ggml_tensor *dt = src[SCAN_DT];
        r.q = by_head(src[SCAN_C]), r.k = by_head(src[SCAN_B]), r.v = by_head(src[SCAN_X]);
        r.beta = (lowgemm_tensor){dt->data,
                                  {dt->ne[2], dt->ne[0], dt->ne[1], 1},
                                  {dt->nb[2], dt->nb[0], dt->nb[1]},
                                  LOWGEMM_F32};
        r.rates = src[SCAN_A]->data;
        r.states.initial = src[SCAN_STATES]->data;
        r.states.initial_cells = src[SCAN_CELLS]->data;
        r.states.cells = src[SCAN_STATES]->ne[3];
        r.rule = LOWGEMM_SELECTIVE_SCAN;
        r.softplus = true;
    }
    const size_t *shape = r.v.shape, row = shape[3] * sizeof(float);
    memcpy(r.out_byte_strides, (size_t[]){row * shape[1] * shape[2], row, row * shape[1]},
           sizeof r.out_byte_strides);
    r.states.final = r.out + floats_of_outputs(&r);
    r.states.snapshots = least(snapshots_in(op), shape[2]);
    return r;
}

/* Mamba-1 has a decay for each element of the state, and stays with the host. */
static bool has_form_we_run(const ggml_tensor *op) {
    const bool is_delta = is_delta_net(op);
    const size_t sources = is_delta ? DELTA_SOURCES : SCAN_SOURCES;
    if (has_sources_from(op, sources) || has_parameters_from(op, 1) || !is_plain_f32(op) ||
        !ggml.is_contiguous(op))
        return false;
    for (size_t i = 0; i < sources; i++)
        if (!op->src[i] || !has_plain_rows(op->src[i]) || overlap(op, op->src[i]) ||
            op->src[i]->type != (i == SCAN_CELLS ? host.type.i32 : host.type.f32))
            return false;
    const lowgemm_recurrence r = describe_recurrence(op);
    const ggml_tensor *state = op->src[is_delta ? DELTA_STATE : SCAN_STATES];
    const size_t sequences = r.v.shape[0], floats = floats_a_state(&r);
    size_t bytes = 0;
    return lowgemm_recurrence_bytes(&r, 1, &bytes) == LOWGEMM_OK && ggml.is_contiguous(state) &&
           (size_t)element_count(state) == floats * (is_delta ? sequences : r.states.cells) &&
           (size_t)element_count(op) ==
               floats_of_outputs(&r) + snapshots_in(op) * sequences * floats &&
           (is_delta ? r.k.shape[3] == r.v.shape[3]
                     : (size_t)element_count(op->src[SCAN_A]) == r.v.shape[1] &&
                           op->src[SCAN_A]->ne[0] == 1 && ggml.is_contiguous(op->src[SCAN_A]));
}

/* ---- The trial ---- */

enum { SIZE = 64, KEY_HEADS = 2, HEADS = 4, TOKENS = 3, SEQUENCES = 2 };
enum { STATE = SIZE * SIZE * HEADS, OUTPUTS = SIZE * HEADS * TOKENS * SEQUENCES };

static ggml_tensor *made_up(ggml_context *context, int64_t ne0, int64_t ne1, int64_t ne2,
                            int64_t ne3) {
    ggml_tensor *tensor = ggml.new_tensor_4d(context, host.type.f32, ne0, ne1, ne2, ne3);
    float *values = tensor->data;
    for (int64_t i = 0; i < element_count(tensor); i++)
        values[i] =
            (float)((i * i + ne0 * i + (int64_t)ggml.used_mem(context) / 16) % 23 - 15) / 32;
    return tensor;
}

static ggml_tensor *small_copy(ggml_context *context, const ggml_tensor *op) {
    const int32_t snapshots = op->op_params[0] > 0 ? 2 : 1;
    ggml_tensor *copy = made_up(context, OUTPUTS + snapshots * SEQUENCES * STATE, 1, 1, 1);
    ggml_tensor **src = copy->src;
    copy->op = op->op;
    copy->op_params[0] = op->op_params[0] > 0 ? snapshots : 0;
    const bool is_delta = is_delta_net(op),
               is_flat = is_delta && op->src[DELTA_STATE]->ne[0] != op->src[DELTA_V]->ne[0];
    src[is_delta ? DELTA_Q : SCAN_C] = made_up(context, SIZE, KEY_HEADS, TOKENS, SEQUENCES);
    src[is_delta ? DELTA_K : SCAN_B] = made_up(context, SIZE, KEY_HEADS, TOKENS, SEQUENCES);
    src[is_delta ? DELTA_V : SCAN_X] = made_up(context, SIZE, HEADS, TOKENS, SEQUENCES);
    src[is_delta ? DELTA_STATE : SCAN_STATES] =
        is_flat ? made_up(context, STATE, 1, SEQUENCES, 1)
                : made_up(context, SIZE, SIZE, HEADS, SEQUENCES);
    if (is_delta) {
        src[DELTA_G] = made_up(context, 1, HEADS, TOKENS, SEQUENCES);
        src[DELTA_BETA] = made_up(context, 1, HEADS, TOKENS, SEQUENCES);
        return copy;
    }
    src[SCAN_DT] = made_up(context, HEADS, TOKENS, SEQUENCES, 1);
    src[SCAN_A] = made_up(context, 1, HEADS, 1, 1);
    src[SCAN_CELLS] = ggml.new_tensor_4d(context, host.type.i32, SEQUENCES, 1, 1, 1);
    memcpy(src[SCAN_CELLS]->data, (int32_t[SEQUENCES]){1, 0}, SEQUENCES * sizeof(int32_t));
    return copy;
}

static bool agrees_on_copy_of(const ggml_tensor *op) {
    ggml_context *context = ggml.init((ggml_init_params){1 << 20, NULL, false});
    ggml_tensor *hosts = small_copy(context, op), ours = *hosts;
    ours.data = made_up(context, element_count(hosts), 1, 1, 1)->data;
    const lowgemm_recurrence r = describe_recurrence(&ours);
    const lowgemm_executor alone = {.struct_size = sizeof alone};
    const bool agrees = run_on_host(hosts, 1) && lowgemm_recur_on(&r, &alone) == LOWGEMM_OK &&
                        are_close(ours.data, hosts->data, OUTPUTS, 1e-4) &&
                        are_close(ours.data, hosts->data, element_count(hosts), 1e-4);
    ggml.free(context);
    return agrees;
}

bool is_recurrence_we_run(const ggml_tensor *op) {
    enum { UNTRIED, AGREES, DIFFERS };
    static atomic_int verdicts[2];
    if (!(is_delta_net(op) || is_operation(op, "SSM_SCAN")) || !has_form_we_run(op)) return false;
    atomic_int *verdict = &verdicts[is_delta_net(op)];
    if (*verdict == UNTRIED) {
        const int outcome = agrees_on_copy_of(op) ? AGREES : DIFFERS;
        if (atomic_exchange(verdict, outcome) == UNTRIED && outcome == DIFFERS)
            say("leaving %s to the host, which computes it otherwise", ggml.op_name(op->op));
    }
    return *verdict == AGREES;
}
