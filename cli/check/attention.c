/* Each tier must give the bits of the scalar reference, and that must be near float64. The tiers
 * also get another plan than the reference, so they share a row's keys among tasks. */
#include "check/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "inspect.h"
#include "samples/scene.h"

enum { CASES = 150 };

static const struct {
    lowgemm_compute compute;
    double tolerance;
    const char *failure;
} ARITHMETICS[] = {{LOWGEMM_COMPUTE_FP32, 1e-5, "it is not within 1e-5 of float64"},
                   {LOWGEMM_COMPUTE_INT16, 3e-3, "it is not within 3e-3 of float64"}};

typedef struct {
    size_t passed, failed;
    uint64_t hash;
} Record;

typedef struct {
    const Options *options;
    Scene scene;
    Guarded scratch;
    Record references[2], tiers[MOST_TIERS];
    size_t failures;
    char doing[200];
} Check;

/* Emulators pay for every multiply-add. Between them these have every type, option and height. */
static const Script QUICK_SCRIPTS[] = {
    {1, 1, 1, 1, 530, 32, 32, LOWGEMM_Q4_0, LOWGEMM_Q8_0, .sinks = true},
    {1, 2, 2, 1, 70, 32, 96, LOWGEMM_Q8_0, LOWGEMM_Q4_0, .mask = MASK_ALIBI, .interleaved = true},
    {1, 1, 3, 1, 66, 16, 80, LOWGEMM_F16, LOWGEMM_F16, .mask_type = LOWGEMM_F16,
     .mask = MASK_WINDOW, .listed = true},
    {1, 1, 1, 4, 40, 9, 33, LOWGEMM_BF16, LOWGEMM_F32, .causal = true, .softcap = true},
    {1, 1, 1, 11, 64, 16, 64, LOWGEMM_F32, LOWGEMM_BF16, .extreme = true},
    {1, 1, 2, 3, 20, 16, 16, .mask_type = LOWGEMM_BF16, .mask = MASK_SCATTERED},
    {1, 1, 1, 2, 20, 64, 32, LOWGEMM_Q4_1, LOWGEMM_Q5_0, .mask = MASK_WINDOW},
    {1, 1, 1, 1, 18, 32, 64, LOWGEMM_Q5_0, LOWGEMM_Q5_1, .extreme = true},
    {1, 1, 1, 1, 18, 32, 48, LOWGEMM_Q5_1, LOWGEMM_F8_E4M3, .mask = MASK_WINDOW},
    {1, 1, 1, 1, 18, 48, 32, LOWGEMM_F8_E4M3, LOWGEMM_IQ4_NL, .sinks = true},
    {1, 1, 1, 1, 18, 32, 32, LOWGEMM_IQ4_NL, LOWGEMM_Q4_1, .softcap = true},
};

static bool one_in(Random *random, size_t count) {
    return random_below(random, count) == 0;
}

static size_t draw_head_size(lowgemm_type type, Random *random) {
    if (has_blocks(type)) return DRAW(random, 32, 64, 96, 128, 160);
    return DRAW(random, 1, 7, 16, 40, 48, 64, 72, 80, 112, 128);
}

/* Sizes lie around those of a tile, a task, a panel, a block and a piece. */
static Script draw_script(size_t index, Random *random) {
    Script s = {.k_type = cache_type(index % CACHE_TYPES),
                .v_type = cache_type(index / CACHE_TYPES % CACHE_TYPES)};
    const bool is_long = one_in(random, 4), is_tall = !is_long && one_in(random, 8);
    s.batches = one_in(random, 4) ? 2 : 1;
    s.kv_heads = is_tall ? 1 : DRAW(random, 1, 2, 3);
    s.group = DRAW(random, 1, 2, 3, 4, 5, 7);
    s.queries = is_tall   ? 200 / s.group + 1
                : is_long ? DRAW(random, 1, 2)
                          : DRAW(random, 1, 2, 3, 5);
    s.keys = is_long ? DRAW(random, 512, 513, 700, 1100) : DRAW(random, 1, 3, 17, 63, 64, 65, 130);
    s.d = one_in(random, 30) && !is_long ? 576 : draw_head_size(s.k_type, random);
    s.dv = s.d == 576 ? 512 : draw_head_size(s.v_type, random);
    s.q_type = (lowgemm_type)random_below(random, FLOAT_TYPES);
    s.mask_type = (lowgemm_type)random_below(random, FLOAT_TYPES);
    s.mask = (MaskKind)random_below(random, MASK_ALIBI + 1);
    s.causal = one_in(random, 3);
    s.softcap = one_in(random, 4);
    s.sinks = one_in(random, 4);
    s.listed = one_in(random, 4);
    s.interleaved = one_in(random, 2);
    s.extreme = one_in(random, 6);
    return s;
}

static float *run(Check *check, const Script *s, const Tier *tier, const char *name,
                  size_t threads) {
    snprintf(
        check->doing, sizeof check->doing,
        "%s: attention in %s of %zu x %zu x %zu heads, %zu queries, %zu keys, sizes %zu and %zu, "
        "types %d and %d, mask %d",
        name, mode_name(check->scene.attention.compute), s->batches, s->kv_heads, s->group,
        s->queries, s->keys, s->d, s->dv, (int)s->k_type, (int)s->v_type, (int)s->mask);
    const lowgemm_attention *attention = &check->scene.attention;
    size_t bytes;
    memset(attention->out, 0xff, check->scene.out_bytes);
    lowgemm_force_tier(tier);
    require(lowgemm_attention_bytes(attention, threads, &bytes));
    void *scratch = memset(guarded_place(&check->scratch, bytes, true), 0xff, bytes);
    require(lowgemm_attention_prepare(attention, threads, scratch, bytes));
    require(lowgemm_attention_run(scratch, bytes));
    lowgemm_force_tier(NULL);
    return scene_outputs(&check->scene);
}

static void record(Check *check, Record *subject, bool passed, const char *failure) {
    subject->passed += passed;
    subject->failed += !passed;
    if (!passed && ++check->failures <= MOST_REPORTS)
        printf("FAILED %s: %s\n", check->doing, failure);
}

static bool is_tested(const Check *check, size_t index, bool fused) {
    const TierInfo info = lowgemm_tier_info(lowgemm_tier_at(index));
    return info.runnable && info.fused == fused && selects(&check->options->tiers, index);
}

static void check_scene(Check *check, const Script *s, size_t arithmetic, size_t threads) {
    const size_t bytes = s->batches * s->kv_heads * s->group * s->queries * s->dv * sizeof(float);
    check->scene.attention.compute = ARITHMETICS[arithmetic].compute;
    for (int fused = 0; fused < 2; fused++) {
        float *expected = NULL;
        for (size_t i = 0; lowgemm_tier_at(i); i++) {
            if (!is_tested(check, i, fused)) continue;
            if (!expected) {
                expected = run(check, s, lowgemm_reference_tier(fused), "reference", 1);
                record(check, &check->references[fused],
                       scene_error(&check->scene, 1) <= ARITHMETICS[arithmetic].tolerance,
                       ARITHMETICS[arithmetic].failure);
            }
            const Tier *tier = lowgemm_tier_at(i);
            float *values = run(check, s, tier, lowgemm_tier_info(tier).name, threads);
            record(check, &check->tiers[i], !memcmp(values, expected, bytes),
                   "the reference gives other bits");
            check->tiers[i].hash = hash_bytes(check->tiers[i].hash, values, bytes);
            free(values);
        }
        free(expected);
    }
}

Tally check_attention(const Options *options) {
    static Check check;
    check.options = options;
    for (size_t i = 0; i < MOST_TIERS; i++) check.tiers[i].hash = HASH_START;
    explain_faults(check.doing);
    Random random = {1};
    const size_t cases = COUNT(QUICK_SCRIPTS) + (options->quick ? 0 : CASES);
    for (size_t i = 0; i < cases; i++) {
        const Script script = i < COUNT(QUICK_SCRIPTS) ? QUICK_SCRIPTS[i] : draw_script(i, &random);
        const size_t threads = DRAW(&random, 2, 3, 8);
        scene_make(&check.scene, &script, &random);
        for (size_t a = 0; a < COUNT(ARITHMETICS); a++) check_scene(&check, &script, a, threads);
    }
    scene_free(&check.scene);
    guarded_free(&check.scratch);

    Tally tally = {check.references[0].passed + check.references[1].passed, check.failures, 0};
    printf("Attention\n  %-14s %5zu near float64, %zu not\n", "references", tally.passed,
           check.references[0].failed + check.references[1].failed);
    for (size_t i = 0; lowgemm_tier_at(i); i++) {
        const TierInfo info = lowgemm_tier_info(lowgemm_tier_at(i));
        const Record *tier = &check.tiers[i];
        tally.passed += tier->passed;
        if (is_tested(&check, i, info.fused))
            printf("  %-14s %5zu agree, %zu differ; %s hash %016" PRIx64 "\n", info.name,
                   tier->passed, tier->failed, info.fused ? "fused" : "unfused", tier->hash);
        else if (selects(&options->tiers, i))
            tally.skipped += cases * COUNT(ARITHMETICS);
    }
    return tally;
}
