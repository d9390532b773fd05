/* Each tier must give the bits of the scalar reference, and that must be near float64. The tiers
 * also cut their work otherwise than the reference. */
#include "check/check.h"

#include <stdio.h>
#include <string.h>

#include "inspect.h"
#include "samples/recurrent.h"

enum { CASES = 120 };

/* Between them these enter every loop. */
static const LayerScript QUICK_SCRIPTS[] = {
    {DELTA_NET, 1, 19, 1, 2, 16, 40, .snapshots = 2, .tiles_heads = true},
    {DELTA_NET, 1, 1, 1, 1, 20, 96, .snapshots = 1},
    {DELTA_NET, 1, 12, 1, 1, 7, 5, .fades = true, .keys_first = true},
    {CHANNEL_DELTA_NET, 2, 3, 1, 1, 16, 32, .starts_at_zero = true},
    {SCAN, 1, 26, 1, 2, 16, 32, .fades = true},
    {CONVOLUTION, 2, 5, 1, 1, 4, 50, .snapshots = 2},
    {CONVOLUTION, 1, 2, 1, 1, 3, 32, .starts_at_zero = true},
};

static LayerScript draw_script(size_t index, Random *random) {
    LayerScript s = {.kind = (LayerKind)(index % LAYER_KINDS)};
    s.sequences = DRAW(random, 1, 1, 3);
    s.tokens = DRAW(random, 1, 2, 15, 16, 17, 50);
    s.key_heads = DRAW(random, 1, 2);
    s.heads = s.key_heads * DRAW(random, 1, 2, 3);
    s.d = s.kind == CONVOLUTION ? DRAW(random, 1, 2, 3, 4, 4, 5, 16)
                                : DRAW(random, 1, 15, 16, 24, 64, 128, 256);
    s.dv = DRAW(random, 1, 16, 33, 64, 80, 128, 256);
    s.snapshots = 1 + random_below(random, s.tokens < 4 ? s.tokens : 4);
    s.starts_at_zero = !random_below(random, 4);
    s.tiles_heads = random_below(random, 2);
    s.keys_first = random_below(random, 2);
    s.fades = !random_below(random, 4);
    return s;
}

static void one_by_one(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    while (count--) task(argument, count);
}

static uint64_t run(const RecurrentLayer *layer, const Tier *tier, size_t threads) {
    const lowgemm_executor executor = {sizeof executor, threads, one_by_one, NULL, NULL};
    const size_t out_bytes = layer->out_floats * sizeof(float);
    const size_t final_bytes = layer->final_floats * sizeof(float);
    memset(layer->out, 0xff, out_bytes);
    memset(layer->final, 0xff, final_bytes);
    lowgemm_force_tier(tier);
    require(layer_run(layer, &executor));
    lowgemm_force_tier(NULL);
    return hash_bytes(hash_bytes(HASH_START, layer->out, out_bytes), layer->final, final_bytes);
}

static void check_layer(const RecurrentLayer *layer, const Options *options, const char *doing,
                        Tally *tally) {
    uint64_t expected[2] = {0, 0};
    for (size_t i = 0; lowgemm_tier_at(i); i++) {
        const TierInfo info = lowgemm_tier_info(lowgemm_tier_at(i));
        if (!takes_tier(options, i, 1, tally)) continue;
        if (!expected[info.fused]) {
            expected[info.fused] = run(layer, lowgemm_reference_tier(info.fused), 1);
            record_case(tally, layer_error(layer) <= 1e-5, "reference", doing,
                        "it is not within 1e-5 of float64");
        }
        record_case(tally, run(layer, lowgemm_tier_at(i), 2 + i) == expected[info.fused], info.name,
                    doing, "the reference gives other bits");
    }
}

Tally check_recurrent(const Options *options) {
    static char doing[200];
    RecurrentLayer layer = {0};
    Random random = {1};
    Tally tally = {0};
    explain_faults(doing);
    for (size_t i = 0; i < COUNT(QUICK_SCRIPTS) + (options->quick ? 0 : CASES); i++) {
        const LayerScript s = i < COUNT(QUICK_SCRIPTS) ? QUICK_SCRIPTS[i] : draw_script(i, &random);
        snprintf(doing, sizeof doing, "%s of %zu x %zu tokens, %zu heads of %zu x %zu",
                 layer_kind_name(s.kind), s.sequences, s.tokens, s.heads, s.d, s.dv);
        layer_make(&layer, &s, &random);
        check_layer(&layer, options, doing, &tally);
    }
    layer_free(&layer);
    printf("Recurrent layers: %zu agree, %zu differ\n", tally.passed, tally.failed);
    return tally;
}
