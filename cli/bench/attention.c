/* `lowgemm bench --attention`. Each round times every cache type and the machine's limits once, so
 * a noisy neighbour slows them alike. The best round counts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/machine.h"
#include "options/options.h"
#include "samples/scene.h"

/* A model's other layers push a cache out between two tokens. */
enum { MOST_UNCACHED_QUERIES = 16 };

typedef struct {
    const char *name;
    Scene scene;
    size_t bytes; /* of k, and of v */
    size_t copies;
    Guarded memory;
    double best[MODES];
} Case;

typedef struct {
    const Options *options;
    const char *tier;
    Guarded memory;
    size_t rows; /* printed so far */
} Bench;

static void make_case(Case *timed, Script script, size_t cache, bool uncached) {
    *timed = (Case){.name = cache_name(cache)};
    script.k_type = script.v_type = cache_type(cache);
    scene_make(&timed->scene, &script, &(Random){1});
    const lowgemm_attention *a = &timed->scene.attention;
    timed->bytes = a->k.byte_strides[0];
    timed->copies = uncached ? (UNCACHED_BYTES - 1) / (2 * timed->bytes) + 1 : 1;
    unsigned char *copy = guarded_place(&timed->memory, 2 * timed->copies * timed->bytes, false);
    for (size_t i = 0; i < 2 * timed->copies; i++)
        memcpy(copy + i * timed->bytes, i % 2 ? a->v.data : a->k.data, timed->bytes);
}

static void time_case(Case *timed, size_t mode, size_t threads) {
    timed->scene.attention.compute = (lowgemm_compute)mode;
    lowgemm_attention a = timed->scene.attention;
    const double start = seconds_now();
    for (size_t i = 0; i < timed->copies; i++) {
        a.k.data = timed->memory.start + 2 * i * timed->bytes;
        a.v.data = timed->memory.start + (2 * i + 1) * timed->bytes;
        require(lowgemm_attend(&a, threads));
    }
    const double seconds = (seconds_now() - start) / (double)timed->copies;
    if (timed->best[mode] == 0 || seconds < timed->best[mode]) timed->best[mode] = seconds;
}

static void print_case(Bench *bench, const Script *s, Case *timed, size_t mode,
                       const Limits *limits) {
    timed->scene.attention.compute = (lowgemm_compute)mode;
    require(lowgemm_attend(&timed->scene.attention, limits->threads));
    const double error = scene_error(&timed->scene, s->kv_heads * s->group * s->queries / 4 + 1);
    const double best = timed->best[mode];
    timed->best[mode] = 0;
    const double work =
        2.0 * (double)(s->kv_heads * s->group * s->d) * (double)s->queries * (double)s->keys;
    const double rate = work / best, bytes = 2 * (double)timed->bytes / best;
    const double peak = limits->multiply_adds[PEAK_FLOAT];
    const double of_float = peak > 0 ? rate / peak : 0, of_memory = bytes / limits->bytes;
    if (!bench->options->json)
        printf("%7zu %7zu %-7s %-5s %7zu %10.1f %8.1f %7.2f %8.1e %7.0f%% %8.0f%%\n", s->queries,
               s->keys, timed->name, mode_name(mode), limits->threads, 1e6 * best, 2e-9 * rate,
               1e-9 * bytes, error, 100 * of_float, 100 * of_memory);
    else
        printf("%s\n  {\"queries\": %zu, \"keys\": %zu, \"cache\": \"%s\", \"mode\": \"%s\", "
               "\"threads\": %zu, "
               "\"seconds\": %.6g, \"gops\": %.6g, \"gbs\": %.6g, \"error\": %.6g, "
               "\"share_of_float\": %.6g, \"share_of_memory\": %.6g}",
               bench->rows ? "," : "", s->queries, s->keys, timed->name, mode_name(mode),
               limits->threads, best, 2e-9 * rate, 1e-9 * bytes, fmin(error, 1e9), of_float,
               of_memory);
    bench->rows++;
    fflush(stdout);
}

static void bench_script(Bench *bench, const Script *script) {
    const Options *options = bench->options;
    const List *modes = &options->modes;
    Case *cases = allocate(options->caches.count, sizeof *cases);
    size_t count = 0;
    for (size_t i = 0; i < options->caches.count; i++) {
        const size_t cache = options->caches.items[i];
        if (has_blocks(cache_type(cache)) && script->d % 32)
            fprintf(stderr, "skipped for %s: %zu is no multiple of 32\n", cache_name(cache),
                    script->d);
        else
            make_case(&cases[count++], *script, cache,
                      !options->cached && script->queries <= MOST_UNCACHED_QUERIES);
    }
    for (size_t t = 0; t < options->threads.count; t++) {
        Limits limits = {.threads = options->threads.items[t]};
        for (size_t round = 0; round < options->rounds.items[0]; round++) {
            raise_limits(&limits, bench->tier, &bench->memory);
            for (size_t i = 0; i < count * modes->count; i++)
                time_case(&cases[i % count], modes->items[i / count], limits.threads);
        }
        for (size_t i = 0; i < count * modes->count; i++)
            print_case(bench, script, &cases[i % count], modes->items[i / count], &limits);
    }
    for (size_t i = 0; i < count; i++) {
        scene_free(&cases[i].scene);
        guarded_free(&cases[i].memory);
    }
    free(cases);
}

int bench_attention(Options *options) {
    default_to(options, &options->caches, options->quick ? "f16" : "f16,Q8_0,Q4_0");
    for (size_t i = 0; i < options->modes.count; i++)
        if (options->modes.items[i] < LOWGEMM_COMPUTE_INT16)
            die("attention has the modes fp32 and int16, not %s",
                mode_name(options->modes.items[i]));
    default_to(options, &options->queries, options->quick ? "1,64" : "1,256");
    default_to(options, &options->keys, "4096");
    default_to(options, &options->heads, "32");
    default_to(options, &options->kv_heads, "8");
    default_to(options, &options->head_size, "128");
    const size_t heads = options->heads.items[0];
    Script script = {.batches = 1, .kv_heads = options->kv_heads.items[0], .interleaved = true};
    if (heads % script.kv_heads) die("--kv-heads must divide --heads, which is %zu", heads);
    script.group = heads / script.kv_heads;
    script.d = script.dv = options->head_size.items[0];

    Bench bench = {.options = options};
    require(lowgemm_isa(&bench.tier));
    printf(options->json
               ? "{\"version\": \"%s\", \"cpu\": \"%s\", \"tier\": \"%s\", \"heads\": %zu, "
                 "\"kv_heads\": %zu, \"head_size\": %zu, \"attention\": ["
               : "lowgemm %s on %s\ntier %s; %zu heads on %zu kv heads of %zu\n\nqueries "
                 "   keys cache   mode  threads         us    GOP/s    GB/s    error of float "
                 "of memory\n",
           lowgemm_version(), cpu_name(), bench.tier, heads, script.kv_heads, script.d);
    for (size_t i = 0; i < options->queries.count * options->keys.count; i++) {
        script.queries = options->queries.items[i / options->keys.count];
        script.keys = options->keys.items[i % options->keys.count];
        bench_script(&bench, &script);
    }
    if (options->json) puts("\n]}");
    guarded_free(&bench.memory);
    if (!bench.rows) die("nothing was left to measure");
    return 0;
}
