/* Float weights: each tier must give the bits of the scalar reference, in a batch and one row at a
 * time, and the reference must be near float64. The weights end at an unreadable page. */
#include "check/check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/data.h"
#include "base/system.h"
#include "inspect.h"

enum { CASES = 160, FORMS = 4, DISTINCT_ROWS = 5 };

typedef struct {
    size_t rows, n, k, gap;
    enum { RANDOM, ONE_SIGN, TINY } fill;
} Script;

/* Between them these enter every loop. */
static const Script QUICK_SCRIPTS[] = {{27, 35, 40, 3, RANDOM}, {14, 9, 290, 0, TINY}};

typedef struct {
    Script script;
    lowgemm_batch batch;
    bool rounds;
    Guarded weights, x, out;
} Case;

static Script draw_script(Random *random) {
    Script s = {.rows = DRAW(random, 1, 7, 12, 13, 17, 23, 35, 200)};
    s.n = DRAW(random, 1, 3, 8, 9, 16, 31, 33, 64, 101);
    s.k = DRAW(random, 1, 7, 16, 31, 32, 33, 100, 255, 256, 257, 384, 777, 2100);
    s.gap = DRAW(random, 0, 0, 1, 40);
    s.fill = DRAW(random, RANDOM, RANDOM, ONE_SIGN, TINY);
    return s;
}

/* Products of tiny numbers lie around the smallest normal float. */
static float draw_number(const Script *script, lowgemm_type type, Random *random) {
    const float value = random_normal(random);
    if (script->fill == ONE_SIGN) return 1000 + 100 * value;
    return script->fill != TINY ? value : value * (type == LOWGEMM_F16 ? 0x1p-15f : 0x1p-63f);
}

static void make_case(Case *c, size_t form, Random *random) {
    const Script *s = &c->script;
    const lowgemm_type type = form < FLOAT_TYPES ? (lowgemm_type)form : LOWGEMM_BF16;
    const size_t size = element_bytes(type), stride = s->k + s->gap;
    const size_t count = (s->n - 1) * stride + s->k;
    void *w = memset(guarded_place(&c->weights, count * size, true), 0xff, count * size);
    float *x = guarded_place(&c->x, s->rows * s->k * sizeof *x, true);
    for (size_t i = 0; i < s->n * s->k; i++)
        store_element(type, w, i / s->k * stride + i % s->k, draw_number(s, type, random));
    for (size_t i = 0, distinct = DISTINCT_ROWS * s->k; i < s->rows * s->k; i++)
        x[i] = i < distinct ? draw_number(s, LOWGEMM_F32, random) : x[i - distinct];
    c->rounds = form == LOWGEMM_BF16;
    c->batch = (lowgemm_batch){.struct_size = sizeof c->batch,
                               .x = {x, {1, 1, s->rows, s->k}, {0}, LOWGEMM_F32},
                               .w = {w, {1, 1, s->n, s->k}, {0, 0, stride * size}, type},
                               .compute = c->rounds ? 0 : LOWGEMM_COMPUTE_FP32};
}

static const float *run(Case *c, const Tier *tier, size_t rows) {
    const size_t bytes = rows * c->script.n * sizeof(float);
    const lowgemm_executor alone = {.struct_size = sizeof alone};
    c->batch.out = memset(guarded_place(&c->out, bytes, true), 0xff, bytes);
    c->batch.x.shape[2] = rows;
    lowgemm_force_tier(tier);
    require(lowgemm_batch_matmul_on(&c->batch, &alone));
    lowgemm_force_tier(NULL);
    return c->batch.out;
}

static bool is_near_float64(const Case *c, const float *y, size_t rows) {
    const Script *s = &c->script;
    const float *x = c->batch.x.data;
    for (size_t i = 0; i < rows * s->n; i++) {
        double sum = 0, size = 0;
        for (size_t k = 0; k < s->k; k++) {
            const size_t at = i % s->n * (s->k + s->gap) + k;
            const double product =
                (double)x[i / s->n * s->k + k] * load_element(c->batch.w.type, c->batch.w.data, at);
            sum += product, size += fabs(product);
        }
        const double underflow = (double)s->k * (c->rounds ? 0x1p-124 : 0x1p-148);
        if (!(fabs(y[i] - sum) <= size * (c->rounds ? 0x1.01p-8 : 0x1p-19) + underflow))
            return false;
    }
    return true;
}

/* A few rows have a kernel of their own, with a tile for each height. */
static bool has_bits(Case *c, const Tier *tier, const float *expected) {
    const size_t n = c->script.n, all = c->script.rows;
    for (size_t rows = 1; rows <= all; rows = rows < 6 || rows == all ? rows + 1 : all) {
        const float *y = run(c, tier, rows);
        for (size_t row = 0; row < rows; row++)
            if (memcmp((const char *)(y + row * n), expected + row % DISTINCT_ROWS * n,
                       n * sizeof *y) != 0)
                return false;
    }
    return true;
}

static void check_case(Case *c, const Options *options, const char *doing, Tally *tally) {
    const size_t rows = c->script.rows < DISTINCT_ROWS ? c->script.rows : DISTINCT_ROWS;
    const size_t bytes = rows * c->script.n * sizeof(float);
    float *expected[2] = {NULL, NULL};
    for (size_t i = 0; lowgemm_tier_at(i); i++) {
        const TierInfo info = lowgemm_tier_info(lowgemm_tier_at(i));
        if (!takes_tier(options, i, 1, tally)) continue;
        if (!expected[info.fused]) {
            const float *y = run(c, lowgemm_reference_tier(info.fused), rows);
            expected[info.fused] = memcpy(allocate(1, bytes), y, bytes);
            record_case(tally, is_near_float64(c, y, rows), "reference", doing,
                        "it is not near float64");
        }
        record_case(tally, has_bits(c, lowgemm_tier_at(i), expected[info.fused]), info.name, doing,
                    "the reference gives other bits");
    }
    free(expected[0]), free(expected[1]);
}

Tally check_floats(const Options *options) {
    static char doing[200];
    const size_t quick = FORMS * COUNT(QUICK_SCRIPTS);
    Case c = {0};
    Random random = {1};
    Tally tally = {0};
    explain_faults(doing);
    for (size_t i = 0; i < quick + (options->quick ? 0 : CASES); i++) {
        c.script = i < quick ? QUICK_SCRIPTS[i / FORMS] : draw_script(&random);
        make_case(&c, i % FORMS, &random);
        snprintf(doing, sizeof doing, "%s weights in %s, M=%zu N=%zu K=%zu",
                 float_type_name(c.batch.w.type), c.rounds ? "bf16" : "fp32", c.script.rows,
                 c.script.n, c.script.k);
        check_case(&c, options, doing, &tally);
    }
    guarded_free(&c.weights), guarded_free(&c.x), guarded_free(&c.out);
    printf("Float weights: %zu agree, %zu differ\n", tally.passed, tally.failed);
    return tally;
}
