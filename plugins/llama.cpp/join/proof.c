#include "join/proof.h"

#include <stdlib.h>
#include <string.h>

#include "join/backends.h"
#include "weights/buffer.h"

enum { PRODUCT, ROUTED, FLASH, SMALL, GPT_OSS_GLU, PROOF_NODES, PROOF_VALUES = 4096 };

static const char *const NAMES[PROOF_NODES] = {"a product", "experts", "attention", "a small node",
                                               "a GLU"};

typedef struct {
    float values[PROOF_NODES][PROOF_VALUES];
    bool is_taken[PROOF_NODES], is_absent[PROOF_NODES];
} Results;

/* Older hosts want a mask of 64 rows. */
enum { K = 64, N = 24, ROWS = 5, EXPERTS = 3, USED = 2 };
enum { HEAD_SIZE = 32, HEADS = 2, QUERIES = 64, KEYS = 32 };
_Static_assert(PROOF_VALUES >= HEAD_SIZE * HEADS * QUERIES, "the largest result fits");

static const float SCALE = 0.4F, MAX_BIAS = 2, SOFTCAP = 1.5F, ALPHA = 3, LIMIT = 0.6F;

static const double TOLERANCE = 0.01; /* the host sums attention in fp16 */

static float next_value(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return (float)(*state >> 8) / (1 << 23) - 1;
}

/* Returns whether the tensor then reads back as it was written. */
static bool fill_tensor(ggml_tensor *tensor, uint32_t *state) {
    const int64_t count = element_count(tensor);
    const size_t bytes = ggml.nbytes(tensor);
    float *values = malloc(count * sizeof *values);
    char *data = malloc(2 * bytes);
    bool same = values && data;
    if (same) {
        for (int64_t i = 0; i < count; i++) values[i] = next_value(state);
        if (tensor->type == host.type.i32)
            for (int64_t i = 0; i < count; i++) ((int32_t *)data)[i] = (int32_t)(i % EXPERTS);
        else
            ggml.quantize_chunk(tensor->type, values, data, 0, row_count(tensor), tensor->ne[0],
                                NULL);
        ggml.backend_tensor_set(tensor, data, 0, bytes);
        ggml.backend_tensor_get(tensor, data + bytes, 0, bytes);
        same = !memcmp(data, data + bytes, bytes);
    }
    free(values);
    free(data);
    return same;
}

/* No graph here starts threads, since a pool would break a later fork(). Small nodes are only ours
 * where there could be several, and then go to one. */
static bool run_node(ggml_context *context, ggml_tensor *node, bool is_ours, bool is_small,
                     bool *is_taken) {
    ggml_backend *backend = ggml.backend_cpu_init();
    if (!backend) return false;
    ggml.backend_cpu_set_n_threads(backend, is_ours && is_small ? 2 : 1);
    const Runner *runner = is_ours ? hook_backend(backend, true) : NULL;
    ggml_cgraph *graph = ggml.new_graph_custom(context, 8, false);
    ggml.build_forward_expand(graph, node);
    const bool done = ggml.backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
    *is_taken = runner && has_taken(runner, graph, 0);
    ggml.backend_free(backend);
    return done;
}

static bool run_in(ggml_context *weights, ggml_context *rest, bool is_ours, Results *results) {
    ggml_backend_buffer_type *type = is_ours ? our_buffer_type : ggml.backend_cpu_buffer_type();
    ggml_tensor *matrix = ggml.new_tensor_3d(weights, host.type.q8_0, K, N, 1);
    ggml_tensor *experts = ggml.new_tensor_3d(weights, host.type.q8_0, K, N, EXPERTS);
    ggml_tensor *x = ggml.new_tensor_3d(rest, host.type.f32, K, USED, ROWS);
    ggml_tensor *ids = ggml.new_tensor_3d(rest, host.type.i32, USED, ROWS, 1);
    ggml_tensor *q = ggml.new_tensor_3d(rest, host.type.f32, HEAD_SIZE, QUERIES, HEADS);
    ggml_tensor *k = ggml.new_tensor_3d(rest, host.type.f16, HEAD_SIZE, KEYS, 1);
    ggml_tensor *v = ggml.new_tensor_3d(rest, host.type.f16, HEAD_SIZE, KEYS, 1);
    ggml_tensor *mask = ggml.new_tensor_3d(rest, host.type.f16, KEYS, QUERIES, 1);
    ggml_tensor *up = ggml.new_tensor_3d(rest, host.type.f32, K, USED, ROWS);
    ggml_tensor *inputs[] = {matrix, experts, x, ids, q, k, v, mask, up};
    ggml_tensor *nodes[PROOF_NODES] = {
        ggml.mul_mat(rest, matrix, x), ggml.mul_mat_id(rest, experts, x, ids),
        ggml.flash_attn_ext(rest, q, k, v, mask, SCALE, MAX_BIAS, SOFTCAP), ggml.add(rest, x, up),
        ggml.swiglu_oai ? ggml.swiglu_oai(rest, x, up, ALPHA, LIMIT) : NULL};
    ggml_backend_buffer *buffers[] = {
        ggml.backend_alloc_ctx_tensors_from_buft(weights, type),
        ggml.backend_alloc_ctx_tensors_from_buft(rest, ggml.backend_cpu_buffer_type())};

    bool done = buffers[0] && buffers[1];
    uint32_t state = 1;
    for (size_t i = 0; done && i < COUNT(inputs); i++) done = fill_tensor(inputs[i], &state);
    for (size_t i = 0; done && i < PROOF_NODES; i++) {
        /* With --numa, small nodes stay with the host. */
        results->is_absent[i] = !nodes[i] || (i == SMALL && host.is_numa());
        if (results->is_absent[i]) continue;
        done = run_node(rest, nodes[i], is_ours, i == SMALL, &results->is_taken[i]);
        ggml.backend_tensor_get(nodes[i], results->values[i], 0, ggml.nbytes(nodes[i]));
    }
    for (size_t i = 0; i < COUNT(buffers); i++) ggml.backend_buffer_free(buffers[i]);
    return done;
}

static bool run_side(bool is_ours, Results *results) {
    const ggml_init_params options = {32 << 10, NULL, true};
    ggml_context *contexts[] = {ggml.init(options), ggml.init(options)};
    const bool done =
        contexts[0] && contexts[1] && run_in(contexts[0], contexts[1], is_ours, results);
    for (size_t i = 0; i < COUNT(contexts); i++) ggml.free(contexts[i]);
    return done;
}

static const char *compare(Results *ours, Results *hosts, const char **operation) {
    if (!run_side(false, hosts) || !run_side(true, ours)) return "the host failed a small test";
    for (size_t i = 0; i < PROOF_NODES; i++) {
        if (ours->is_absent[i]) continue;
        *operation = NAMES[i];
        if (!ours->is_taken[i]) return "we did not recognize the node";
        if (!are_close(ours->values[i], hosts->values[i], PROOF_VALUES, TOLERANCE))
            return "our result differs from the host's";
    }
    return NULL;
}

const char *run_proof(const char **operation) {
    Results *results = allocate(2, sizeof *results);
    const char *failure = compare(results, results + 1, operation);
    free(results);
    return failure;
}
