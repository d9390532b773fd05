/* Quantizes a float matrix to 4 bits and multiplies by it: cc multiply.c -llowgemm */
#include <lowgemm.h>
#include <stdio.h>

enum { M = 2, N = 3, K = 64 };

int main(void) {
    float w[N][K], x[M][K], y[M][N];
    float bias[N] = {0.5F, 0.25F, 0.125F};
    for (int k = 0; k < K; k++) {
        for (int n = 0; n < N; n++) w[n][k] = (float)(n + 1);
        for (int m = 0; m < M; m++) x[m][k] = (float)(m + 1);
    }

    lowgemm_matrix matrix = {
        .struct_size = sizeof matrix, .n = N, .k = K, .bits = 4, .data = w, .data_bytes = sizeof w};
    lowgemm_input input = {.struct_size = sizeof input, .rows = M, .data = x};
    lowgemm_output output = {.struct_size = sizeof output, .data = y, .bias = bias};

    lowgemm_weights *weights = NULL;
    lowgemm_status status = lowgemm_quantize(&matrix, &weights);
    if (status == LOWGEMM_OK) status = lowgemm_matmul(weights, &input, &output, 0);
    lowgemm_free(weights);
    if (status != LOWGEMM_OK) {
        fprintf(stderr, "%s\n", lowgemm_last_error());
        return 1;
    }
    for (int m = 0; m < M; m++) printf("%g %g %g\n", y[m][0], y[m][1], y[m][2]);
    return 0;
}
