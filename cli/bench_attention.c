/* `lowgemm bench --attention`. Each round times every cache type and the machine's limits once, so
 * a noisy neighbour slows them alike. The best round counts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "options.h"
#include "scene.h"

/* A model's other layers push a cache out between two tokens. */
enum { MOST_UNCACHED_QUERIES = 16 };

typedef struct {
    const char *name;
    Scene scene;
    size_t bytes; /* of k, and of v */
    size_t copies;
    Guarded memory;
    double best, error;
} Arm;

typedef struct {
    const Options *options;
    const char *tier;
    Guarded memory;
    size_t rows; /* printed so far */
} Bench;

static void make_arm(Arm *arm, Script script, size_t cache, bool uncached) {
    *arm = (Arm){.name = cache_name(cache), .best = INFINITY};
    script.k_type = script.v_type = cache_type(cache);
    scene_make(&arm->scene, &script, &(Random){1});
    const lowgemm_attention *a = &arm->scene.attention;
    arm->bytes = a->k.byte_strides[0];
    arm->copies = uncached ? (UNCACHED_BYTES - 1) / (2 * arm->bytes) + 1 : 1;
    unsigned char *copy = guarded_place(&arm->memory, 2 * arm->copies * arm->bytes, false);
    for (size_t i = 0; i < 2 * arm->copies; i++)
        memcpy(copy + i * arm->bytes, i % 2 ? a->v.data : a->k.data, arm->bytes);
}

static void time_arm(Arm *arm, size_t threads) {
    lowgemm_attention a = arm->scene.attention;
    const double start = seconds_now();
    for (size_t i = 0; i < arm->copies; i++) {
        a.k.data = arm->memory.start + 2 * i * arm->bytes;
        a.v.data = arm->memory.start + (2 * i + 1) * arm->bytes;
        require(lowgemm_attend(&a, threads));
    }
    arm->best = fmin(arm->best, (seconds_now() - start) / (double)arm->copies);
}

static void print_arm(Bench *bench, const Script *s, const Arm *arm, const Limits *limits) {
    const double work =
        2.0 * (double)(s->kv_heads * s->group * s->d) * (double)s->queries * (double)s->keys;
    const double rate = work / arm->best, bytes = 2 * (double)arm->bytes / arm->best;
    const double peak = limits->multiply_adds[PEAK_FLOAT];
    const double of_float = peak > 0 ? rate / peak : 0, of_memory = bytes / limits->bytes;
    if (!bench->options->json)
        printf("%7zu %7zu %-5s %7zu %10.1f %8.1f %7.2f %8.1e %7.0f%% %8.0f%%\n", s->queries,
               s->keys, arm->name, limits->threads, 1e6 * arm->best, 2e-9 * rate, 1e-9 * bytes,
               arm->error, 100 * of_float, 100 * of_memory);
    else
        printf("%s\n  {\"queries\": %zu, \"keys\": %zu, \"cache\": \"%s\", \"threads\": %zu, "
               "\"seconds\": %.6g, \"gops\": %.6g, \"gbs\": %.6g, \"error\": %.6g, "
               "\"share_of_float\": %.6g, \"share_of_memory\": %.6g}",
               bench->rows ? "," : "", s->queries, s->keys, arm->name, limits->threads, arm->best,
               2e-9 * rate, 1e-9 * bytes, fmin(arm->error, 1e9), of_float, of_memory);
    bench->rows++;
    fflush(stdout);
}

static void bench_script(Bench *bench, const Script *script) {
    const Options *options = bench->options;
    Arm *arms = allocate(options->caches.count, sizeof *arms);
    size_t count = 0;
    for (size_t i = 0; i < options->caches.count; i++) {
        const size_t cache = options->caches.items[i];
        if (cache >= FLOAT_TYPES && script->d % 32)
            fprintf(stderr, "skipped for %s: %zu is no multiple of 32\n", cache_name(cache),
                    script->d);
        else
            make_arm(&arms[count++], *script, cache,
                     !options->cached && script->queries <= MOST_UNCACHED_QUERIES);
    }
    for (size_t t = 0; t < options->threads.count; t++) {
        Limits limits = {.threads = options->threads.items[t]};
        for (size_t round = 0; round < options->rounds.items[0]; round++) {
            raise_limits(&limits, bench->tier, &bench->memory);
            for (size_t i = 0; i < count; i++) time_arm(&arms[i], limits.threads);
        }
        const size_t rows = script->kv_heads * script->group * script->queries;
        for (Arm *arm = arms; arm < arms + count; arm++) {
            arm->error = scene_error(&arm->scene, rows / 4 + 1);
            print_arm(bench, script, arm, &limits);
            arm->best = INFINITY;
        }
    }
    for (size_t i = 0; i < count; i++) {
        scene_free(&arms[i].scene);
        guarded_free(&arms[i].memory);
    }
    free(arms);
}

int bench_attention(Options *options) {
    default_to(options, &options->caches, options->quick ? "f16" : "f16,Q8_0,Q4_0");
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
                 "   keys cache threads         us    GOP/s    GB/s    error of float "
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
