/* An outside program, in C or C++. It prints the version and 64 * 127 * 2. */
#include <lowgemm.h>
#include <stdio.h>

enum { K = 64 };

int main(void) {
    static lowgemm_matrix matrix;
    static lowgemm_input x;
    static lowgemm_output y;
    float row[K], activations[K], result = 0;
    for (int i = 0; i < K; i++) row[i] = 2, activations[i] = 127;

    matrix.struct_size = sizeof matrix;
    matrix.n = 1, matrix.k = K, matrix.data = row, matrix.data_bytes = sizeof row;
    x.struct_size = sizeof x, x.rows = 1, x.data = activations;
    y.struct_size = sizeof y, y.data = &result;

    lowgemm_weights *weights = NULL;
    if (lowgemm_quantize(&matrix, &weights) || lowgemm_matmul(weights, &x, &y, 0)) {
        fprintf(stderr, "%s\n", lowgemm_last_error());
        return 1;
    }
    lowgemm_free(weights);
    printf("%s %g\n", lowgemm_version(), result);
    return 0;
}
