/* `lowgemm bench --recurrent`: the layers of today's hybrids, beside the machine's float limit. */
#include <math.h>
#include <stdio.h>

#include "bench/machine.h"
#include "options/options.h"
#include "samples/recurrent.h"

/* Those of Qwen3.5-4B, Kimi Linear, Nemotron 3 Nano, and Qwen3.5-4B again. */
static const LayerScript LAYERS[] = {{DELTA_NET, 1, 0, 16, 32, 128, 128, .tiles_heads = true},
                                     {CHANNEL_DELTA_NET, 1, 0, 32, 32, 128, 128, .snapshots = 1},
                                     {SCAN, 1, 0, 8, 64, 128, 64, .snapshots = 1},
                                     {CONVOLUTION, 1, 0, 1, 1, 4, 8192, .snapshots = 1}};

/* For each token and element of the state, or each tap. */
static const double MULTIPLY_ADDS[LAYER_KINDS] = {4, 4, 3, 1};

static void bench_layer(const RecurrentLayer *layer, const Options *options, const char *tier,
                        size_t *rows) {
    const LayerScript *s = &layer->script;
    const double work = MULTIPLY_ADDS[s->kind] * (double)layer->out_floats * (double)s->d;
    Guarded memory = {0};
    double error = NAN;
    for (size_t i = 0; i < options->threads.count; i++) {
        lowgemm_executor executor = {.struct_size = sizeof executor};
        Limits limits = {.threads = options->threads.items[i]};
        require(lowgemm_openmp(limits.threads, &executor));
        double best = INFINITY;
        for (size_t round = 0; round < options->rounds.items[0]; round++) {
            raise_limits(&limits, tier, &memory);
            const double start = seconds_now();
            require(layer_run(layer, &executor));
            best = fmin(best, seconds_now() - start);
        }
        if (!i) error = fmin(layer_error(layer), 1e9);
        const double peak = limits.multiply_adds[PEAK_FLOAT];
        const double share = peak > 0 ? work / best / peak : 0;
        if (options->json)
            printf(
                "%s\n  {\"layer\": \"%s\", \"tokens\": %zu, \"threads\": %zu, \"seconds\": %.6g, "
                "\"gops\": %.6g, \"error\": %.6g, \"share_of_float\": %.6g}",
                (*rows)++ ? "," : "", layer_kind_name(s->kind), s->tokens, limits.threads, best,
                2e-9 * work / best, error, share);
        else
            printf("%-14s %7zu %7zu %10.1f %8.1f %8.1e %7.0f%%\n", layer_kind_name(s->kind),
                   s->tokens, limits.threads, 1e6 * best, 2e-9 * work / best, error, 100 * share);
        fflush(stdout);
    }
    guarded_free(&memory);
}

int bench_recurrent(Options *options) {
    const char *tier;
    require(lowgemm_isa(&tier));
    default_to(options, &options->tokens, options->quick ? "32" : "1,512");
    printf(options->json
               ? "{\"version\": \"%s\", \"cpu\": \"%s\", \"tier\": \"%s\", \"recurrent\": ["
               : "lowgemm %s on %s\ntier %s\n\nlayer           tokens threads         us  "
                 "  GOP/s    error of float\n",
           lowgemm_version(), cpu_name(), tier);
    RecurrentLayer layer = {0};
    size_t rows = 0;
    for (size_t i = 0; i < COUNT(LAYERS) * options->tokens.count; i++) {
        LayerScript script = LAYERS[i % COUNT(LAYERS)];
        script.tokens = options->tokens.items[i / COUNT(LAYERS)];
        layer_make(&layer, &script, &(Random){1});
        bench_layer(&layer, options, tier, &rows);
    }
    if (options->json) puts("\n]}");
    layer_free(&layer);
    return 0;
}
