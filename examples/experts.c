/* A mixture-of-experts layer in one call: gate and up, SiLU, down, and the weighted sum. */
#include <lowgemm.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 2, EXPERTS = 4, USED = 2, WIDTH = 128, HIDDEN = 64 };

static void require(lowgemm_status status) {
    if (status == LOWGEMM_OK) return;
    fprintf(stderr, "%s\n", lowgemm_last_error());
    exit(1);
}

/* A stack is one matrix with all the experts' rows, as a model's file has it. Here, each weight of
 * expert e is `value` times e + 1. */
static lowgemm_weights *stack(size_t n, size_t k, float value) {
    static float w[EXPERTS][WIDTH * HIDDEN];
    for (size_t e = 0; e < EXPERTS; e++)
        for (size_t i = 0; i < n * k; i++) w[e][i] = value * (float)(e + 1);
    lowgemm_matrix matrix = {
        .struct_size = sizeof matrix, .n = EXPERTS * n, .k = k, .data = w, .data_bytes = sizeof w};
    lowgemm_weights *weights;
    require(lowgemm_quantize(&matrix, &weights));
    return weights;
}

int main(void) {
    lowgemm_weights *gate = stack(HIDDEN, WIDTH, 1.0f / WIDTH);
    lowgemm_weights *up = stack(HIDDEN, WIDTH, 1.0f / WIDTH);
    lowgemm_weights *down = stack(WIDTH, HIDDEN, 1.0f / HIDDEN);

    static float x[TOKENS * WIDTH], y[TOKENS * WIDTH];
    for (int i = 0; i < TOKENS * WIDTH; i++) x[i] = 1;

    /* What the router chose for each token, and how much each choice counts. */
    const int32_t ids[TOKENS * USED] = {0, 1, 3, 1};
    const float mix[TOKENS * USED] = {0.75f, 0.25f, 0.5f, 0.5f};

    lowgemm_experts layer = {.struct_size = sizeof layer,
                             .count = EXPERTS,
                             .gate.weights = gate,
                             .up.weights = up,
                             .down.weights = down,
                             .activation = LOWGEMM_SILU,
                             .used = USED,
                             .ids = ids,
                             .mix = mix};
    lowgemm_input input = {.struct_size = sizeof input, .rows = TOKENS, .data = x};
    lowgemm_output output = {.struct_size = sizeof output, .data = y};
    require(lowgemm_route(&layer, &input, &output, 0));

    /* With v = e + 1, expert e gives v * v * v * sigmoid(v). */
    printf("%.3f %.3f\n", y[0], y[WIDTH]);
    lowgemm_free(gate);
    lowgemm_free(up);
    lowgemm_free(down);
    return 0;
}
