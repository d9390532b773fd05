#include "proof.h"

#include <stdlib.h>
#include <string.h>

#include "tensors.h"

/* Older hosts want a mask of 64 rows. */
enum { K = 64, N = 24, ROWS = 5, EXPERTS = 3, USED = 2 };
enum { HEAD_SIZE = 32, HEADS = 2, QUERIES = 64, KEYS = 32 };
_Static_assert(HEAD_SIZE *HEADS *QUERIES <= PROOF_VALUES, "the largest result fits");

static const float SCALE = 0.4F, MAX_BIAS = 2, SOFTCAP = 1.5F;

static float next_value(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return (float)(*state >> 8) / (1 << 23) - 1;
}

/* Returns whether the tensor then reads back as it was written. */
static bool fill_tensor(Tensor *tensor, uint32_t *state) {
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

static bool run_in(Context *weights, Context *rest, BufferType *type, Results *results) {
    Tensor *matrix = ggml.new_tensor_3d(weights, host.type.q8_0, K, N, 1);
    Tensor *experts = ggml.new_tensor_3d(weights, host.type.q8_0, K, N, EXPERTS);
    Tensor *x = ggml.new_tensor_3d(rest, host.type.f32, K, USED, ROWS);
    Tensor *ids = ggml.new_tensor_3d(rest, host.type.i32, USED, ROWS, 1);
    Tensor *q = ggml.new_tensor_3d(rest, host.type.f32, HEAD_SIZE, QUERIES, HEADS);
    Tensor *k = ggml.new_tensor_3d(rest, host.type.f16, HEAD_SIZE, KEYS, 1);
    Tensor *v = ggml.new_tensor_3d(rest, host.type.f16, HEAD_SIZE, KEYS, 1);
    Tensor *mask = ggml.new_tensor_3d(rest, host.type.f16, KEYS, QUERIES, 1);
    Tensor *inputs[] = {matrix, experts, x, ids, q, k, v, mask};
    Tensor *nodes[PROOF_NODES] = {
        ggml.mul_mat(rest, matrix, x), ggml.mul_mat_id(rest, experts, x, ids),
        ggml.flash_attn_ext(rest, q, k, v, mask, SCALE, MAX_BIAS, SOFTCAP)};
    Buffer *buffers[] = {
        ggml.backend_alloc_ctx_tensors_from_buft(weights, type),
        ggml.backend_alloc_ctx_tensors_from_buft(rest, ggml.backend_cpu_buffer_type())};

    bool done = buffers[0] && buffers[1];
    uint32_t state = 1;
    for (size_t i = 0; done && i < COUNT(inputs); i++) done = fill_tensor(inputs[i], &state);
    *results = (Results){0};
    for (size_t i = 0; done && i < PROOF_NODES; i++) {
        done = run_on_host(rest, nodes[i], 1, NULL);
        ggml.backend_tensor_get(nodes[i], results->values[i], 0, ggml.nbytes(nodes[i]));
    }
    for (size_t i = 0; i < COUNT(buffers); i++) ggml.backend_buffer_free(buffers[i]);
    return done;
}

bool run_proof(BufferType *weights, Results *results) {
    const ContextOptions options = {32 << 10, NULL, true};
    Context *contexts[] = {ggml.init(options), ggml.init(options)};
    const bool done =
        contexts[0] && contexts[1] && run_in(contexts[0], contexts[1], weights, results);
    for (size_t i = 0; i < COUNT(contexts); i++) ggml.free(contexts[i]);
    return done;
}

const char *first_difference(const Results *ours, const Results *hosts) {
    static const char *const names[PROOF_NODES] = {"product", "product of experts", "attention"};
    static const double tolerance = 0.01; /* the host sums attention in fp16 */
    for (size_t node = 0; node < PROOF_NODES; node++) {
        double error = 0, size = 0;
        for (size_t i = 0; i < PROOF_VALUES; i++) {
            const double expected = hosts->values[node][i], gap = ours->values[node][i] - expected;
            error += gap * gap;
            size += expected * expected;
        }
        if (!(error < tolerance * tolerance * size)) return names[node];
    }
    return NULL;
}
