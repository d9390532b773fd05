/* For a host with its own threads: prepares the activations once, for two weight matrices.
 * Each loop over parts is where the host's pool would go, with a barrier after the first. */
#include <lowgemm.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 8, N = 512, K = 256, THREADS = 4 };

static void require(lowgemm_status status) {
    if (status == LOWGEMM_OK) return;
    fprintf(stderr, "%s\n", lowgemm_last_error());
    exit(1);
}

static lowgemm_weights *constant_weights(float value) {
    static float w[N * K];
    for (int i = 0; i < N * K; i++) w[i] = value;
    lowgemm_matrix matrix = {
        .struct_size = sizeof matrix, .n = N, .k = K, .data = w, .data_bytes = sizeof w};
    lowgemm_weights *weights;
    require(lowgemm_quantize(&matrix, &weights));
    return weights;
}

int main(void) {
    static float x[M * K], y[M * N];
    for (int i = 0; i < M * K; i++) x[i] = 1;
    lowgemm_weights *layers[] = {constant_weights(1), constant_weights(-2)};
    lowgemm_input input = {.struct_size = sizeof input, .rows = M, .data = x};
    lowgemm_output output = {.struct_size = sizeof output, .data = y};

    lowgemm_stages plan = {.struct_size = sizeof plan};
    require(lowgemm_plan(layers[0], &input, THREADS, &plan));
    void *scratch = malloc(plan.scratch_bytes);
    for (size_t part = 0; part < plan.prepare_parts; part++)
        require(lowgemm_prepare(layers[0], &input, scratch, plan.scratch_bytes, part,
                                plan.prepare_parts));

    for (int i = 0; i < 2; i++) {
        for (size_t part = 0; part < plan.multiply_parts; part++)
            require(lowgemm_multiply(layers[i], scratch, plan.scratch_bytes, &output, part,
                                     plan.multiply_parts));
        printf("%g %g\n", y[0], y[M * N - 1]);
        lowgemm_free(layers[i]);
    }
    free(scratch);
    return 0;
}
