/* Quantized products: every tier, format and mode against the scalar reference, and that against
 * float64. A case is one matrix in one mode on one tier, at many batch sizes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/check.h"
#include "check/known_blocks.h"
#include "check/trial.h"

enum { MOST_CLASSES = 256, MOST_SMALL_BATCHES = 9 };

/* A tier under test, or a reference. */
typedef struct {
    const Tier *tier;
    TierInfo info;
    lowgemm_weights *weights;
    size_t passed, failed;
    uint64_t hash;
    uint64_t kernels_reached; /* a bit for each in the tier's list */
} Subject;

typedef struct {
    size_t n, k;
    Fill fill;
    size_t distinct_rows;
    size_t small_batches[MOST_SMALL_BATCHES]; /* their rows; 0 for none */
    size_t large_batch;
} Shape;

typedef struct {
    const Options *options;
    Subject tiers[MOST_TIERS];
    size_t tier_count;
    Subject references[2]; /* without and with fused rounding; runnable where a tier needs it */
    Subject decoders;      /* the GGUF types, against their known blocks */
    Source source;
    Trial trial;
    size_t cases, failures;
    bool reached[MOST_CLASSES][MODES];
    char doing[200];
} Check;

/* Notes what is about to run. */
static void describe(Check *check, Subject *subject, size_t rows) {
    const Trial *trial = &check->trial;
    const Kernel *kernel = lowgemm_kernel_for(subject->weights, trial->x.compute, rows);
    for (size_t i = 0; lowgemm_kernel_at(subject->tier, i); i++)
        subject->kernels_reached |= (uint64_t)(lowgemm_kernel_at(subject->tier, i) == kernel) << i;
    const char *input = float_type_name(trial->x.type);
    snprintf(check->doing, sizeof check->doing, "%s: %s (%s) %s M=%zu N=%zu K=%zu %s to %s%s%s%s",
             subject->info.name, check->source.format->name, lowgemm_class_of(subject->weights),
             mode_name(trial->x.compute), rows, check->source.n, check->source.k,
             input ? input : "i8", float_type_name(trial->y.type), trial->y.bias ? " bias" : "",
             trial->y.clamp ? " clamp" : "", trial->extreme ? " extreme" : "");
}

static void record(Check *check, Subject *subject, bool passed) {
    subject->passed += passed;
    subject->failed += !passed;
    if (passed || ++check->failures > MOST_REPORTS) return;
    printf("FAILED %s: %s\n", check->doing, check->trial.failure);
    fflush(stdout);
}

/* Runs the distinct rows alone and adds them to the hash. Returns NULL if the call failed. */
static float *run_distinct(Check *check, Subject *subject, Random layout, lowgemm_output *result) {
    Trial *trial = &check->trial;
    describe(check, subject, trial->x.rows);
    if (!trial_run(trial, subject->weights, trial->x.rows, layout, result)) return NULL;
    float *values = trial_values(trial, result);
    subject->hash =
        hash_bytes(subject->hash, values, trial->x.rows * trial->dense->n * sizeof *values);
    return values;
}

static bool agrees(Check *check, Subject *subject, const Shape *shape, Random layout,
                   const float *expected) {
    Trial *trial = &check->trial;
    lowgemm_output result;
    float *values = run_distinct(check, subject, layout, &result);
    bool same = values && trial_has_bits(trial, &result, shape->distinct_rows, expected);
    free(values);
    /* The scalar tier is slow, and has one kernel for every batch size. */
    size_t batches = subject->tier == lowgemm_tier_at(0) ? 1 : MOST_SMALL_BATCHES + 1;
    for (size_t batch = 0; batch < batches && same; batch++) {
        size_t rows = batch < MOST_SMALL_BATCHES ? shape->small_batches[batch] : shape->large_batch;
        if (rows == 0 || rows == shape->distinct_rows) continue;
        describe(check, subject, rows);
        same = trial_run(trial, subject->weights, rows, (Random){random_bits(&layout)}, &result) &&
               trial_has_bits(trial, &result, rows, expected);
    }
    return same;
}

static void check_trial(Check *check, const Shape *shape, Random layout) {
    for (int fused = 0; fused < 2; fused++) {
        Subject *reference = &check->references[fused];
        if (!reference->info.runnable) continue;
        lowgemm_output result;
        float *expected = run_distinct(check, reference, layout, &result);
        record(check, reference, expected && trial_is_near_exact(&check->trial, expected));
        for (size_t i = 0; i < check->tier_count && expected; i++) {
            Subject *subject = &check->tiers[i];
            if (subject->info.runnable && subject->info.fused == fused)
                record(check, subject, agrees(check, subject, shape, layout, expected));
        }
        free(expected);
    }
    check->cases++;
}

static void pack(Check *check, Subject *subject) {
    lowgemm_free(subject->weights);
    subject->weights = NULL;
    if (!subject->info.runnable) return;
    snprintf(check->doing, sizeof check->doing, "%s: packing %s N=%zu K=%zu", subject->info.name,
             check->source.format->name, check->source.n, check->source.k);
    lowgemm_force_tier(subject->tier);
    if (source_pack(&check->source, &subject->weights))
        die("%s: %s", check->doing, lowgemm_last_error());
    lowgemm_force_tier(NULL);
}

static size_t class_index(const lowgemm_weights *weights) {
    size_t index = 0;
    while (strcmp(lowgemm_class_name(index), lowgemm_class_of(weights)) != 0) index++;
    return index;
}

/* Only `lut` may refuse weights. If it refuses too many, a class goes unreached. */
static bool is_refused(const lowgemm_weights *weights, lowgemm_compute compute) {
    lowgemm_input x = {.struct_size = sizeof x, .rows = 1, .compute = compute};
    lowgemm_stages stages = {.struct_size = sizeof stages};
    return compute == LOWGEMM_COMPUTE_LUT &&
           lowgemm_plan(weights, &x, 1, &stages) == LOWGEMM_UNSUPPORTED;
}

static void check_matrix(Check *check, const Format *format, const Shape *shape, Random *random) {
    size_t k = (shape->k + format->k_multiple - 1) / format->k_multiple * format->k_multiple;
    source_make(&check->source, format, shape->n, k, shape->fill, random);
    for (size_t i = 0; i < check->tier_count; i++) pack(check, &check->tiers[i]);
    for (int fused = 0; fused < 2; fused++) pack(check, &check->references[fused]);
    const lowgemm_weights *weights = check->references[check->references[1].info.runnable].weights;
    const List *outputs = &check->options->outputs;
    Dense dense = dense_from(weights);
    for (size_t mode = 0; mode < MODES; mode++) {
        Random own = {random_bits(random)}; /* so that --mode repeats the same cases */
        if (!selects(&check->options->modes, mode) || is_refused(weights, (lowgemm_compute)mode))
            continue;
        check->reached[class_index(weights)][mode] = true;
        trial_draw(&check->trial, &dense, (lowgemm_compute)mode, shape->distinct_rows,
                   shape->fill == FILL_EXTREME, &own);
        if (!selects(outputs, check->trial.y.type))
            check->trial.y.type = (lowgemm_type)outputs->items[0];
        check_trial(check, shape, own);
    }
    free(dense.values);
}

/* Sizes lie around those at which the kernels change: the columns of a strip, a panel and a task,
 * the k of a span, and the rows that gemv takes or that fill a tile or a task. */
static Shape draw_shape(size_t round, Random *random) {
    Shape shape = {
        .fill = FILL_ODD, .distinct_rows = 3, .small_batches = {1, 2, 3, 4, 5, 6, 7, 8, 9}};
    switch (round) {
    case 0: /* the only round of a format that is not principal */
        shape.n = DRAW(random, 1, 7, 15, 16, 17, 24, 31, 33);
        shape.k = DRAW(random, 13, 32, 96, 161, 255, 257, 300);
        shape.large_batch = DRAW(random, 25, 26, 27, 28, 29, 30);
        break;
    case 1: /* wide */
        shape.n = DRAW(random, 193, 208, 223, 257);
        shape.k = DRAW(random, 64, 100, 256, 290);
        shape.large_batch = DRAW(random, 12, 13, 17, 24);
        break;
    case 2: /* long */
        shape.n = DRAW(random, 17, 32, 47, 48, 49);
        shape.k = DRAW(random, 1024, 1057, 1300, 2081, 4130);
        shape.large_batch = DRAW(random, 25, 26, 31, 32, 33);
        break;
    case 3: /* tall */
        shape.n = DRAW(random, 63, 64, 65, 80, 97);
        shape.k = DRAW(random, 288, 511, 545);
        shape.large_batch = DRAW(random, 127, 128, 129, 150, 263);
        shape.distinct_rows = MOST_DISTINCT_ROWS;
        break;
    default:
        shape.n = DRAW(random, 36, 65, 79);
        shape.k = DRAW(random, 512, 777, 1090);
        shape.large_batch = 27;
        shape.distinct_rows = MOST_DISTINCT_ROWS;
        shape.fill = FILL_EXTREME;
    }
    return shape;
}

/* Emulators pay for every multiply-add, so these are the least that do their jobs. */
static const Shape QUICK_SHAPES[] = {
    /* Every height of tile, and tails in N and K. */
    {67, 61, FILL_ODD, 3, {1, 2, 3, 4, 5, 6, 7, 8}, 25},
    /* The largest sums, over more than a span, in each tier's widest and tallest tiles: gemv's,
     * which take up to 24 rows, and the microkernels'. */
    {64, 260, FILL_EXTREME, 4, {1, 4, 6, 8}, 25},
    /* More spans than are rounded together. */
    {1, 1280, FILL_ODD, 1, {0}, 0},
};

static void check_format(Check *check, const Format *format) {
    Random random = {hash_bytes(HASH_START, format->name, strlen(format->name))};
    bool thorough = format->principal || check->options->formats.count;
    size_t rounds =
        check->options->quick ? (thorough ? COUNT(QUICK_SHAPES) : 0) : (thorough ? 5 : 1);
    for (size_t round = 0; round < rounds; round++) {
        Shape shape = check->options->quick ? QUICK_SHAPES[round] : draw_shape(round, &random);
        check_matrix(check, format, &shape, &random);
    }
}

static void check_decoder(Check *check, const Format *format) {
    snprintf(check->doing, sizeof check->doing, "known blocks of %s", format->name);
    lowgemm_force_tier(lowgemm_reference_tier(false));
    const char *failure = known_blocks_failure(format->name);
    lowgemm_force_tier(NULL);
    if (failure) snprintf(check->trial.failure, sizeof check->trial.failure, "%s", failure);
    record(check, &check->decoders, !failure);
}

static void choose_subjects(Check *check) {
    static const char *const names[] = {"reference", "reference, fused"};
    for (int fused = 0; fused < 2; fused++)
        check->references[fused] =
            (Subject){.tier = lowgemm_reference_tier(fused), .info.name = names[fused]};
    for (size_t i = 0; lowgemm_tier_at(i); i++) {
        if (!selects(&check->options->tiers, i)) continue;
        TierInfo info = lowgemm_tier_info(lowgemm_tier_at(i));
        check->references[info.fused].info.runnable |= info.runnable;
        check->tiers[check->tier_count++] =
            (Subject){.tier = lowgemm_tier_at(i), .info = info, .hash = HASH_START};
    }
}

static void check_every_class_was_reached(Check *check) {
    for (size_t i = 0; lowgemm_class_name(i); i++)
        for (size_t mode = 0; mode < MODES; mode++)
            if (!check->reached[i][mode] && selects(&check->options->modes, mode) &&
                lowgemm_kernel_source(lowgemm_tier_at(0), i, (lowgemm_compute)mode)) {
                printf("FAILED: no format reaches class %s in mode %s\n", lowgemm_class_name(i),
                       mode_name(mode));
                check->failures++;
            }
}

/* A tier that failed may have stopped short of its larger batches. */
static void check_every_kernel_was_reached(Check *check) {
    for (const Subject *tier = check->tiers; tier < check->tiers + check->tier_count; tier++)
        for (size_t i = 0; tier->info.runnable && lowgemm_kernel_at(tier->tier, i); i++)
            if (!tier->failed && !(tier->kernels_reached >> i & 1)) {
                printf("FAILED: no case reaches %s's kernel %s\n", tier->info.name,
                       lowgemm_kernel_info(lowgemm_kernel_at(tier->tier, i)).name);
                check->failures++;
            }
}

static Tally print_summary(const Check *check) {
    size_t passed = check->decoders.passed;
    size_t skipped = 0;
    if (passed || check->decoders.failed)
        printf("%-16s %5zu as defined, %zu not\n", "GGUF types", passed, check->decoders.failed);
    for (int fused = 0; fused < 2; fused++) {
        const Subject *reference = &check->references[fused];
        passed += reference->passed;
        if (reference->info.runnable)
            printf("%-16s %5zu near float64, %zu not\n", reference->info.name, reference->passed,
                   reference->failed);
    }
    for (const Subject *tier = check->tiers; tier < check->tiers + check->tier_count; tier++) {
        passed += tier->passed;
        skipped += check->cases - tier->passed - tier->failed;
        if (tier->info.runnable)
            printf("%-16s %5zu agree, %zu differ; %s hash %016" PRIx64 "\n", tier->info.name,
                   tier->passed, tier->failed, tier->info.fused ? "fused" : "unfused", tier->hash);
        else
            printf("%-16s skipped: %s\n", tier->info.name,
                   tier->info.built ? "this CPU cannot run it" : "not built");
    }
    return (Tally){passed, check->failures, skipped};
}

Tally check_products(const Options *options) {
    static Check state;
    Check *check = &state;
    if (lowgemm_class_name(MOST_CLASSES)) die("check has no room for so many classes");
    check->options = options;
    choose_subjects(check);
    explain_faults(check->doing);
    for (size_t i = 0; format_at(i); i++) {
        if (!selects(&options->formats, i)) continue;
        if (format_at(i)->family == FAMILY_GGML) check_decoder(check, format_at(i));
        check_format(check, format_at(i));
    }
    if (!options->formats.count) check_every_class_was_reached(check);
    if (!options->formats.count && !options->modes.count) check_every_kernel_was_reached(check);
    if (!check->cases) die("none of those formats has any of those modes");

    for (size_t i = 0; i < check->tier_count; i++) lowgemm_free(check->tiers[i].weights);
    for (int fused = 0; fused < 2; fused++) lowgemm_free(check->references[fused].weights);
    source_free(&check->source);
    trial_free(&check->trial);
    return print_summary(check);
}
