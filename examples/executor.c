/* Two products of one input, on a host's own threads. */
#include <lowgemm.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 8, N = 512, K = 256, THREADS = 4 };

static void require(lowgemm_status status) {
    if (status == LOWGEMM_OK) return;
    fprintf(stderr, "%s\n", lowgemm_last_error());
    exit(1);
}

/* This is where the host's pool would go. */
static void parallel_for(void *pool, size_t count, lowgemm_task *task, void *argument) {
    (void)pool;
    for (size_t index = 0; index < count; index++) task(argument, index);
}

static const lowgemm_executor executor = {
    .struct_size = sizeof executor, .threads = THREADS, .parallel_for = parallel_for};

static lowgemm_weights *constant_weights(float value) {
    static float w[N * K];
    for (int i = 0; i < N * K; i++) w[i] = value;
    lowgemm_matrix matrix = {
        .struct_size = sizeof matrix, .n = N, .k = K, .data = w, .data_bytes = sizeof w};
    lowgemm_source source = {.struct_size = sizeof source, .matrix = &matrix};
    lowgemm_weights *weights;
    require(lowgemm_pack_on(&source, &executor, &weights));
    return weights;
}

int main(void) {
    static float x[M * K], gate[M * N], up[M * N];
    for (int i = 0; i < M * K; i++) x[i] = 1;
    lowgemm_weights *layers[] = {constant_weights(1), constant_weights(-2)};
    lowgemm_input input = {.struct_size = sizeof input, .rows = M, .data = x};
    lowgemm_output to_gate = {.struct_size = sizeof to_gate, .data = gate};
    lowgemm_output to_up = {.struct_size = sizeof to_up, .data = up};
    lowgemm_product products[] = {{layers[0], &to_gate}, {layers[1], &to_up}};

    require(lowgemm_matmul_on(products, 2, &input, &executor));
    printf("%g %g\n%g %g\n", gate[0], gate[M * N - 1], up[0], up[M * N - 1]);
    lowgemm_free(layers[0]);
    lowgemm_free(layers[1]);
    return 0;
}
