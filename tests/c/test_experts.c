/* Routed experts: against lowgemm_matmul() bit for bit, and against float64. */
#include <pthread.h>

#include "cases.h"

enum { EXPERTS = 5, USED = 3 };

typedef struct {
    lowgemm_experts experts;
    lowgemm_input x;
    size_t n;
} Layer;

static float *uniform(size_t count, float reach) {
    float *values = floats(count, 0);
    for (size_t i = 0; i < count; i++)
        values[i] = reach * ((float)random_below(&seeded, 2001) / 1000 - 1);
    return values;
}

/* Half of all choices go to one expert, so a row may choose it twice. Another is never chosen. */
static int32_t *lopsided_ids(size_t choices, size_t count) {
    int32_t *ids = buffer(choices * sizeof *ids);
    for (size_t i = 0; i < choices; i++)
        ids[i] =
            (int32_t)(random_below(&seeded, 2) ? count - 1 : 1 + random_below(&seeded, count - 1));
    return ids;
}

static Layer projection(const Case *c, size_t count, size_t rows) {
    return (Layer){{.struct_size = sizeof(lowgemm_experts),
                    .count = count,
                    .up.weights = c->weights,
                    .used = USED,
                    .ids = lopsided_ids(rows * USED, count)},
                   random_input(c, rows),
                   c->n / count};
}

static size_t output_count(const Layer *layer) {
    return layer->x.rows * layer->n * (layer->experts.mix ? 1 : layer->experts.used);
}

static lowgemm_output output_for(const Layer *layer) {
    return (lowgemm_output){.struct_size = sizeof(lowgemm_output),
                            .data = buffer(output_count(layer) * sizeof(float))};
}

static float *routed(const Layer *layer, size_t threads) {
    const lowgemm_output y = output_for(layer);
    assert_ok(lowgemm_route(&layer->experts, &layer->x, &y, threads));
    return y.data;
}

typedef struct {
    void *scratch;
    size_t bytes, stage, thread;
} Share;

static void *run_share(void *argument) {
    const Share *share = argument;
    assert_ok(lowgemm_experts_run(share->scratch, share->bytes, share->stage, share->thread));
    return NULL;
}

enum { MOST_THREADS = 7 };

static float *staged(const Layer *layer, size_t threads) {
    const lowgemm_output y = output_for(layer);
    size_t bytes, stages;
    assert_ok(lowgemm_experts_bytes(&layer->experts, &layer->x, threads, &bytes));
    void *scratch = buffer(bytes);
    assert_ok(
        lowgemm_experts_prepare(&layer->experts, &layer->x, &y, threads, scratch, bytes, &stages));
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (!SANITIZED) pthread_attr_setstacksize(&attributes, 64 << 10); /* as lowgemm.h promises */
    for (size_t stage = 0; stage < stages; stage++) {
        pthread_t ids[MOST_THREADS];
        Share shares[MOST_THREADS];
        for (size_t i = 0; i < threads; i++) {
            shares[i] = (Share){scratch, bytes, stage, threads - 1 - i};
            assert_int_equal(pthread_create(&ids[i], &attributes, run_share, &shares[i]), 0);
        }
        for (size_t i = 0; i < threads; i++) pthread_join(ids[i], NULL);
    }
    pthread_attr_destroy(&attributes);
    return y.data;
}

static void assert_every_way_gives(const Layer *layer, const float *expected) {
    const size_t bytes = output_count(layer) * sizeof(float);
    Layer pinned = *layer;
    pinned.experts.pinned = true;
    assert_same_bytes(routed(layer, 1), expected, bytes);
    assert_same_bytes(routed(layer, 2), expected, bytes);
    assert_same_bytes(staged(layer, 1 + random_below(&seeded, MOST_THREADS)), expected, bytes);
    assert_same_bytes(staged(&pinned, 3), expected, bytes);
}

/* ---- The same steps, each a lowgemm_matmul() with the whole stack ---- */

static Case case_for(const lowgemm_stack *stack) {
    const lowgemm_info info = info_of(stack->weights);
    return (Case){.weights = stack->weights, .n = info.n, .k = info.k};
}

/* `x` has a row for every `share` choices. */
static float *chosen_products(const Layer *layer, const lowgemm_stack *stack, lowgemm_input x,
                              size_t share) {
    const Case c = case_for(stack);
    const size_t n = c.n / layer->experts.count, choices = x.rows * share;
    const float *all = product(&c, &x, 1);
    float *chosen = floats(choices * n, 0);
    for (size_t i = 0; i < choices; i++)
        for (size_t j = 0, expert = (size_t)layer->experts.ids[i]; j < n; j++) {
            float value = all[i / share * c.n + expert * n + j];
            if (stack->scales) value *= stack->scales[expert];
            chosen[i * n + j] = stack->bias ? value + stack->bias[expert * n + j] : value;
        }
    return chosen;
}

static float *weighted_sums(const Layer *layer, const float *products) {
    const lowgemm_experts *e = &layer->experts;
    float *sums = floats(layer->x.rows * layer->n, 0);
    for (size_t expert = 0; expert < e->count; expert++)
        for (size_t i = 0; i < layer->x.rows * e->used; i++)
            for (size_t j = 0; e->ids[i] == (int32_t)expert && j < layer->n; j++) {
                const volatile float term = products[i * layer->n + j] * e->mix[i];
                sums[i / e->used * layer->n + j] += term;
            }
    return sums;
}

static void check_projection(const Case *c) {
    static const size_t row_counts[] = {1, 4, 30};
    Layer layer = projection(c, EXPERTS, row_counts[random_below(&seeded, 3)]);
    if (random_below(&seeded, 2)) layer.experts.up.bias = uniform(c->n, 1);
    const float *products = chosen_products(&layer, &layer.experts.up, layer.x, USED);
    assert_every_way_gives(&layer, products);
    layer.experts.mix = uniform(layer.x.rows * USED, 1);
    assert_every_way_gives(&layer, weighted_sums(&layer, products));
}

TIER_TEST(a_projection_has_the_bits_of_matmul_in_every_class_and_mode) {
    for_each_case(EXPERTS * (is_slow() ? 7 : 37), 256, FILL_RANDOM, check_projection);
}

static void check_extreme(const Case *c) {
    Layer layer = projection(c, EXPERTS, 20);
    layer.x = input_of(c, 20, floats(20 * c->k, 1));
    assert_every_way_gives(&layer, chosen_products(&layer, &layer.experts.up, layer.x, USED));
}

TIER_TEST(extreme_data_of_one_sign_changes_nothing) {
    in_each_mode(case_of(format_named("Q8_0"), EXPERTS * 16, 512, FILL_EXTREME), check_extreme);
    in_each_mode(case_of(format_named("IQ3_S"), EXPERTS * 16, 512, FILL_EXTREME), check_extreme);
}

static lowgemm_stack stack_of(const char *format, size_t count, size_t n, size_t k) {
    return (lowgemm_stack){case_of(format_named(format), count * n, k, FILL_RANDOM).weights,
                           uniform(count, 30), uniform(count * n, 1)};
}

typedef struct {
    const char *gate, *up, *down;
    size_t count, rows, k, hidden, n;
    lowgemm_fusion fusion;
} Script;

static Layer whole_layer(const Script *s) {
    const lowgemm_stack up = stack_of(s->up, s->count, s->fusion ? 2 * s->hidden : s->hidden, s->k);
    const Case c = case_for(&up);
    Layer layer = projection(&c, s->count, s->rows);
    layer.experts.up = up;
    if (s->gate) layer.experts.gate = stack_of(s->gate, s->count, s->hidden, s->k);
    layer.experts.down = stack_of(s->down, s->count, s->n, s->hidden);
    layer.experts.fusion = s->fusion;
    layer.n = s->n;
    return layer;
}

/* For RELU, which rounds nothing. */
static float *hidden_rows(const Layer *layer, size_t hidden) {
    const lowgemm_experts *e = &layer->experts;
    const size_t choices = layer->x.rows * USED;
    const float *up = chosen_products(layer, &e->up, layer->x, USED);
    const float *gate = e->gate.weights ? chosen_products(layer, &e->gate, layer->x, USED) : NULL;
    float *rows = floats(choices * hidden, 0);
    for (size_t i = 0; i < choices * hidden; i++) {
        const size_t half = i + i / hidden * hidden;
        float g = gate ? gate[i] : up[i], u = gate ? up[i] : 1;
        if (e->fusion == LOWGEMM_INTERLEAVED) g = up[2 * i], u = up[2 * i + 1];
        if (e->fusion == LOWGEMM_HALVES) g = up[half], u = up[half + hidden];
        rows[i] = (g < 0 ? 0 : g) * u;
    }
    return rows;
}

TIER_TEST(a_whole_layer_has_the_bits_of_its_steps) {
    static const Script scripts[] = {
        {"Q4_0", "Q4_0", "Q8_0", 4, 1, 64, 96, 70, LOWGEMM_UNFUSED},
        {"IQ2_S", "Q4_K", "Q6_K", 3, 9, 256, 256, 40, LOWGEMM_UNFUSED},
        /* Gate and up cannot share their input. */
        {"nbits4-32-gidx", "nbits4-32", "nbits8-16-zp", 3, 5, 64, 23, 5, LOWGEMM_UNFUSED},
        {NULL, "nbits2-32", "nbits2-64", 3, 12, 50, 300, 33, LOWGEMM_INTERLEAVED},
        {NULL, "nbits4-128", "qc4w", 3, 120, 33, 149, 70, LOWGEMM_HALVES}, /* taller than a task */
        {NULL, "qc8w", "nbits4-32", 2, 900, 16, 16, 16, LOWGEMM_UNFUSED},  /* whole groups */
    };
    for (size_t i = 0; i < COUNT(scripts); i++)
        for (lowgemm_compute mode = 0; mode <= LOWGEMM_COMPUTE_FP32; mode++) {
            if (mode == LOWGEMM_COMPUTE_LUT && i != 3) continue;
            note("script %zu in mode %d", i, (int)mode);
            const size_t start = mark();
            Layer layer = whole_layer(&scripts[i]);
            layer.x.compute = mode;
            layer.experts.activation = LOWGEMM_RELU;
            Layer without_down = layer;
            without_down.experts.down = (lowgemm_stack){0};
            without_down.n = scripts[i].hidden;
            const lowgemm_input hidden = {sizeof hidden, layer.x.rows * USED,
                                          hidden_rows(&layer, scripts[i].hidden), .compute = mode};
            assert_every_way_gives(&without_down, hidden.data);
            const float *products = chosen_products(&layer, &layer.experts.down, hidden, 1);
            if (mode == LOWGEMM_COMPUTE_INT8) assert_every_way_gives(&layer, products);
            layer.experts.mix = uniform(layer.x.rows * USED, 1);
            assert_every_way_gives(&layer, weighted_sums(&layer, products));
            release(start);
        }
}

TEST(rows_beyond_one_batch_have_the_same_bits) {
    const Case c = case_of(format_named("nbits4-16"), 2 * 3, 16, FILL_RANDOM);
    Layer layer = projection(&c, 2, 12000);
    const float *products = chosen_products(&layer, &layer.experts.up, layer.x, USED);
    assert_every_way_gives(&layer, products);
    layer.experts.mix = uniform(layer.x.rows * USED, 1);
    assert_every_way_gives(&layer, weighted_sums(&layer, products));
}

/* ---- The activations ---- */

static lowgemm_weights *identity(size_t n) {
    float *values = floats(n * n, 0);
    for (size_t i = 0; i < n; i++) values[i * n + i] = 1;
    const lowgemm_matrix matrix = {
        .struct_size = sizeof matrix, .n = n, .k = n, .data = values, .data_bytes = 4 * n * n};
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_quantize(&matrix, &weights));
    return keep(weights);
}

static double exact_activation(const lowgemm_experts *e, double g, double u) {
    if (e->limit) g = fmin(g, e->limit), u = fmax(fmin(u, e->limit), -e->limit);
    const double share[] = {[LOWGEMM_IDENTITY] = 1,
                            [LOWGEMM_SILU] = 1 / (1 + exp(-(e->alpha ? e->alpha : 1) * g)),
                            [LOWGEMM_GELU] = erfc(-g / sqrt(2)) / 2,
                            [LOWGEMM_GELU_TANH] =
                                (1 + tanh(sqrt(2 / M_PI) * (g + 0.044715 * g * g * g))) / 2,
                            [LOWGEMM_RELU] = g > 0};
    return g * share[e->activation] * (u + e->beta);
}

/* Each row of x is a gate and a linear part, which the matrices pass on unchanged. */
TIER_TEST(each_activation_is_near_float64) {
    static const lowgemm_experts forms[] = {
        {.activation = LOWGEMM_IDENTITY},
        {.activation = LOWGEMM_SILU},
        {.activation = LOWGEMM_SILU, .alpha = 1.702f, .beta = 1, .limit = 7},
        {.activation = LOWGEMM_GELU},
        {.activation = LOWGEMM_GELU_TANH},
        {.activation = LOWGEMM_RELU, .limit = 6}};
    const size_t rows = 2000;
    float *x = uniform(2 * rows, 10);
    const float extremes[] = {0, 1e-20f, -1e-20f, 100, -100, 1e15f, -1e15f, 1e30f, -1e30f};
    for (size_t i = 0; i < COUNT(extremes); i++) x[2 * i] = extremes[i];
    x[2 * rows - 4] = x[2 * rows - 1] = NAN;
    for (size_t form = 0; form < COUNT(forms); form++) {
        Layer layer = {forms[form], {.struct_size = sizeof layer.x, .rows = rows, .data = x}, 1};
        lowgemm_experts *e = &layer.experts;
        layer.x.compute = LOWGEMM_COMPUTE_FP32;
        e->struct_size = sizeof *e;
        e->count = e->used = 1;
        e->ids = memset(buffer(rows * sizeof *e->ids), 0, rows * sizeof *e->ids);
        e->up.weights = identity(2);
        e->down.weights = identity(1);
        e->fusion = LOWGEMM_HALVES;
        const float *y = routed(&layer, 1);
        for (size_t i = 0; i < rows - 2; i++) {
            const double g = x[2 * i], u = x[2 * i + 1], exact = exact_activation(e, g, u);
            expect(fabs(y[i] - exact) <= 4e-7 * fabs(g) * (fabs(u) + 1),
                   "form %zu gives %.9g for %g and %g, not %.9g", form, y[i], g, u, exact);
        }
        assert_true(isnan(y[rows - 2]) && isnan(y[rows - 1]));

        float *gate = floats(rows, 0), *up = floats(rows, 0);
        for (size_t i = 0; i < rows; i++) gate[i] = x[2 * i], up[i] = x[2 * i + 1];
        assert_ok(lowgemm_activate(e, gate, up, rows, up));
        for (size_t i = 0; i < rows - 2; i++) assert_true(up[i] == y[i]);
        assert_true(isnan(up[rows - 2]) && isnan(up[rows - 1]));
    }
}

TEST(an_activation_alone_checks_its_arguments) {
    const lowgemm_experts relu = {.struct_size = sizeof relu, .activation = LOWGEMM_RELU};
    float x[] = {-1, 2, -3, 4};
    assert_invalid(lowgemm_activate(&relu, x, NULL, 3, x + 1), "overlaps gate");
    assert_invalid(lowgemm_activate(&relu, x, x + 1, 3, x), "overlaps up");
    assert_invalid(lowgemm_activate(&relu, NULL, NULL, 3, x), "gate");
    assert_invalid(lowgemm_activate(&relu, x, NULL, SIZE_MAX, x), "count");
    assert_invalid(lowgemm_activate(&(lowgemm_experts){sizeof relu, .beta = 1}, x, NULL, 3, x),
                   "without a gate");
    assert_ok(lowgemm_activate(&relu, x, NULL, 3, x));
    assert_true(x[0] == 0 && x[1] == 2 && x[2] == 0 && x[3] == 4);
}

/* ---- Options and mistakes ---- */

static Layer small_layer(void) {
    return whole_layer(&(Script){"Q4_0", "Q4_0", "Q4_0", EXPERTS, 6, 64, 32, 20, LOWGEMM_UNFUSED});
}

TEST(a_skipped_choice_adds_nothing_and_writes_nothing) {
    Layer layer = small_layer();
    const size_t n = layer.n, bytes = n * sizeof(float);
    float *products = routed(&layer, 1);
    int32_t *ids = (int32_t *)layer.experts.ids;
    const size_t skipped[] = {0, 4, 6, 7, 8, 17};
    for (size_t i = 0; i < COUNT(skipped); i++) {
        ids[skipped[i]] = -1;
        memset(products + skipped[i] * n, POISON, bytes);
    }
    layer.experts.skip_negative = true;
    assert_every_way_gives(&layer, products);
    layer.experts.mix = uniform(layer.x.rows * USED, 1);
    assert_every_way_gives(&layer, weighted_sums(&layer, products));
}

TEST(y_may_be_strided_clamped_and_of_another_type) {
    for (int mixed = 0; mixed < 2; mixed++) {
        Layer layer = small_layer();
        if (mixed) layer.experts.mix = uniform(layer.x.rows * USED, 1);
        const float *plain = routed(&layer, 1);
        const size_t rows = output_count(&layer) / layer.n, stride = layer.n + 3;
        uint16_t *halves = buffer(rows * stride * sizeof *halves);
        const lowgemm_output y = {sizeof y,      halves,       stride,      .type = LOWGEMM_BF16,
                                  .clamp = true, .min = -0.5f, .max = 0.25f};
        assert_ok(lowgemm_route(&layer.experts, &layer.x, &y, 2));
        for (size_t row = 0; row < rows; row++) {
            for (size_t j = 0; j < layer.n; j++) {
                const uint32_t bits = (uint32_t)halves[row * stride + j] << 16;
                float value;
                memcpy(&value, &bits, sizeof value);
                const float expected = fmaxf(fminf(plain[row * layer.n + j], y.max), y.min);
                assert_true(fabsf(value - expected) <= fabsf(expected) / 256);
            }
            assert_untouched(halves + row * stride + layer.n, 3 * sizeof *halves);
        }
    }
}

#define assert_refuses(change, status, words)                                                      \
    do {                                                                                           \
        lowgemm_experts e = layer.experts;                                                         \
        lowgemm_output y = clean;                                                                  \
        change;                                                                                    \
        assert_refused(lowgemm_route(&e, &layer.x, &y, 2), status, words);                         \
        assert_untouched(clean.data, output_count(&layer) * sizeof(float));                        \
    } while (0)

TEST(a_mistake_is_named_and_nothing_is_written) {
    const Layer layer = small_layer();
    const lowgemm_output clean = output_for(&layer);
    int32_t *ids = copy_of(layer.experts.ids, layer.x.rows * USED * sizeof *ids);
    const lowgemm_stack none = {0};
    assert_refuses((e.ids = ids, ids[17] = EXPERTS), LOWGEMM_INVALID, "ids[5][2]: expected 0 to 4");
    assert_refuses((e.ids = ids, e.skip_negative = true), LOWGEMM_INVALID, "got 5");
    assert_refuses((e.ids = ids, ids[17] = -1), LOWGEMM_INVALID, "got -1");
    assert_refuses(e.ids = NULL, LOWGEMM_INVALID, "experts.ids");
    assert_refuses(e.count = 0, LOWGEMM_INVALID, "experts.count");
    assert_refuses(e.count = 7, LOWGEMM_INVALID, "each of 7 experts");
    assert_refuses(e.used = SIZE_MAX / 2, LOWGEMM_INVALID, "experts.used");
    assert_refuses(e.up = none, LOWGEMM_INVALID, "experts.up.weights");
    assert_refuses(e.gate.weights = NULL, LOWGEMM_INVALID, "experts.gate.weights");
    assert_refuses(e.gate = e.down, LOWGEMM_INVALID, "up's shape");
    assert_refuses(e.down = e.up, LOWGEMM_INVALID, "down's k of 64");
    assert_refuses((e.down = none, e.mix = e.up.bias), LOWGEMM_UNSUPPORTED, "experts.down");
    assert_refuses((e.up = stack_of("Q4_0", EXPERTS, 3, 64), e.gate = e.down = none,
                    e.fusion = LOWGEMM_HALVES),
                   LOWGEMM_INVALID, "an even number");
    assert_refuses(e.fusion = LOWGEMM_HALVES, LOWGEMM_INVALID, "has the gate fused");
    assert_refuses(e.fusion = 3, LOWGEMM_INVALID, "experts.fusion");
    assert_refuses(e.activation = 5, LOWGEMM_INVALID, "experts.activation");
    assert_refuses(e.alpha = 2, LOWGEMM_INVALID, "experts.alpha");
    assert_refuses(e.beta = NAN, LOWGEMM_INVALID, "experts.beta");
    assert_refuses(e.limit = -1, LOWGEMM_INVALID, "experts.limit");
    assert_refuses((e.gate = none, e.limit = 1), LOWGEMM_INVALID, "without a gate");
    assert_refuses(e.pinned = true, LOWGEMM_UNSUPPORTED, "only the stages");
    assert_refuses(e.struct_size = 8, LOWGEMM_INVALID, "experts.struct_size");
    assert_refuses(y.bias = e.up.bias, LOWGEMM_UNSUPPORTED, "y.bias");
    assert_refuses(e.down.bias = y.data, LOWGEMM_INVALID, "overlaps the experts' bias");
    assert_refuses(e.mix = y.data, LOWGEMM_INVALID, "overlaps experts.mix");
    assert_refuses(y.data = (void *)layer.x.data, LOWGEMM_INVALID, "overlaps");
}

TEST(the_stages_check_their_own_arguments) {
    Layer layer = small_layer();
    const lowgemm_experts *e = &layer.experts;
    const lowgemm_output y = output_for(&layer);
    size_t bytes, stages;
    assert_invalid(lowgemm_experts_bytes(e, &layer.x, 0, &bytes), "threads");
    assert_ok(lowgemm_experts_bytes(e, &layer.x, 2, &bytes));
    void *scratch = buffer(bytes);
    assert_invalid(lowgemm_experts_run(scratch, bytes, 0, 0), "lowgemm_experts_prepare wrote");
    assert_invalid(lowgemm_experts_prepare(e, &layer.x, &y, 2, scratch, bytes - 1, &stages),
                   "scratch_bytes");
    assert_untouched(scratch, bytes);
    assert_ok(lowgemm_experts_prepare(e, &layer.x, &y, 2, scratch, bytes, &stages));
    assert_invalid(lowgemm_experts_run(scratch, bytes, stages, 0), "stage");
    assert_invalid(lowgemm_experts_run(scratch, bytes, 0, 2), "thread");
    assert_invalid(lowgemm_experts_run(copy_of(scratch, bytes), bytes, 0, 0), "at this address");
    layer.x.rows = 0;
    layer.experts.ids = NULL;
    assert_every_way_gives(&layer, y.data);
}
