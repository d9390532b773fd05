/* Each tier's activations, weighted sums and copies of prepared rows must give the bits of the
 * scalar reference. Its products are checked apart. */
#include "check/check.h"

#include <stdio.h>
#include <string.h>

#include "inspect.h"
#include "samples/sources.h"

/* The first expert gets enough rows for a tier's other kernel. No width is whole vectors. */
enum {
    EXPERTS = 2,
    USED = 2,
    ROWS = 10,
    K = 32,
    HIDDEN = 21,
    N = 19,
    ACTIVATIONS = LOWGEMM_RELU + 1
};

typedef struct {
    Source up, down;
    float x[ROWS * K], mix[ROWS * USED], bias[EXPERTS * 2 * HIDDEN];
    int32_t ids[ROWS * USED];
} Sample;

static void draw_floats(float *values, size_t count, int reach, Random *random) {
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((int)random_below(random, 2049) - 1024) * (float)reach / 1024;
}

static void draw(Sample *sample, Random *random) {
    const Format *format = NULL;
    for (size_t i = 0; !format; i++)
        if (!strcmp(format_name(i), "nbits4-32")) format = format_at(i);
    source_make(&sample->up, format, (size_t)EXPERTS * 2 * HIDDEN, K, FILL_RANDOM, random);
    source_make(&sample->down, format, (size_t)EXPERTS * N, HIDDEN, FILL_RANDOM, random);
    draw_floats(sample->x, COUNT(sample->x), 4, random);
    draw_floats(sample->mix, COUNT(sample->mix), 1, random);
    draw_floats(sample->bias, COUNT(sample->bias), 4, random);
    for (size_t i = 0; i < COUNT(sample->ids); i++) sample->ids[i] = i % 7 == 0;
}

/* Writes y for each activation. */
static void run(const Sample *sample, const Tier *tier, float y[ACTIVATIONS][ROWS * N]) {
    static const float scales[EXPERTS] = {100, -300};
    lowgemm_weights *up, *down;
    lowgemm_force_tier(tier);
    require(source_pack(&sample->up, &up));
    require(source_pack(&sample->down, &down));
    lowgemm_force_tier(NULL);
    for (int i = 0; i < ACTIVATIONS; i++) {
        const lowgemm_experts experts = {.struct_size = sizeof experts,
                                         .count = EXPERTS,
                                         .up = {up, scales, sample->bias},
                                         .down.weights = down,
                                         .fusion = LOWGEMM_HALVES,
                                         .activation = (lowgemm_activation)i,
                                         .beta = 1,
                                         .limit = 3,
                                         .used = USED,
                                         .ids = sample->ids,
                                         .mix = sample->mix};
        const lowgemm_input x = {.struct_size = sizeof x, .rows = ROWS, .data = sample->x};
        const lowgemm_output output = {.struct_size = sizeof output, .data = y[i]};
        require(lowgemm_route(&experts, &x, &output, 1));
    }
    lowgemm_free(up);
    lowgemm_free(down);
}

Tally check_experts(const Options *options) {
    static Sample sample;
    static float expected[2][ACTIVATIONS][ROWS * N], results[ACTIVATIONS][ROWS * N];
    explain_faults("routed experts");
    draw(&sample, &(Random){1});
    for (int fused = 0; fused < 2; fused++)
        run(&sample, lowgemm_reference_tier(fused), expected[fused]);
    Tally tally = {0};
    char doing[40];
    for (size_t t = 0; lowgemm_tier_at(t); t++) {
        const TierInfo info = lowgemm_tier_info(lowgemm_tier_at(t));
        if (!takes_tier(options, t, ACTIVATIONS, &tally)) continue;
        run(&sample, lowgemm_tier_at(t), results);
        for (int i = 0; i < ACTIVATIONS; i++) {
            const bool same = hash_bytes(HASH_START, results[i], sizeof *results) ==
                              hash_bytes(HASH_START, expected[info.fused][i], sizeof *results);
            snprintf(doing, sizeof doing, "experts with activation %d", i);
            record_case(&tally, same, info.name, doing, "the reference gives other bits");
        }
    }
    source_free(&sample.up);
    source_free(&sample.down);
    printf("Experts: %zu agree, %zu differ\n", tally.passed, tally.failed);
    return tally;
}
