/* Checks the arguments of a layer of experts, before anything is written. */
#include "base/structs.h"
#include "experts/layer.h"
#include "product/checks.h"

static const char *const NAMES[MATRICES] = {"up", "gate", "down"};

static lowgemm_status add_stack(ExpertLayer *layer, Matrix matrix, const lowgemm_stack *stack) {
    layer->stacks[matrix] = *stack;
    if (!stack->weights) {
        if (matrix != UP && !stack->scales && !stack->bias) return LOWGEMM_OK;
        return FAIL(LOWGEMM_INVALID, "experts.%s.weights: expected a pointer, got NULL",
                    NAMES[matrix]);
    }
    const size_t n = stack->weights->layout.n;
    if (n % layer->count)
        return FAIL(LOWGEMM_INVALID,
                    "experts.%s.weights: expected as many rows for each of %zu experts, got %zu",
                    NAMES[matrix], layer->count, n);
    layer->widths[matrix] = n / layer->count;
    Product unused;
    return lowgemm_make_product(stack->weights, layer->x.compute, layer->x.rows, &unused);
}

static lowgemm_status check_shapes(const ExpertLayer *layer) {
    const size_t *widths = layer->widths, k = layer->stacks[UP].weights->layout.k;
    if ((unsigned)layer->fusion > LOWGEMM_HALVES)
        return FAIL(LOWGEMM_INVALID, "experts.fusion: expected a lowgemm_fusion, got %d",
                    (int)layer->fusion);
    if (widths[GATE] && layer->fusion)
        return FAIL(LOWGEMM_INVALID, "experts.gate: expected none, since up has the gate fused");
    if (widths[GATE] && (widths[GATE] != widths[UP] || layer->stacks[GATE].weights->layout.k != k))
        return FAIL(LOWGEMM_INVALID,
                    "experts.gate: expected up's shape, %zu by %zu, got %zu by %zu", widths[UP], k,
                    widths[GATE], layer->stacks[GATE].weights->layout.k);
    if (!widths[DOWN] && layer->fusion && widths[UP] % 2)
        return FAIL(
            LOWGEMM_INVALID,
            "experts.up: expected an even number of rows an expert, for a fused gate, got %zu",
            widths[UP]);
    if (!widths[DOWN]) return LOWGEMM_OK;
    const size_t hidden = layer->stacks[DOWN].weights->layout.k;
    const size_t expected = layer->fusion ? 2 * hidden : hidden;
    if (widths[UP] != expected)
        return FAIL(LOWGEMM_INVALID,
                    "experts.up: expected %zu rows an expert, for down's k of %zu%s, got %zu",
                    expected, hidden, layer->fusion ? " and a fused gate" : "", widths[UP]);
    return LOWGEMM_OK;
}

/* As bits, which raises no flag in the caller's floating-point state. */
static uint32_t magnitude_of(const float *value) {
    return load_raw(value, 0, sizeof *value) & MAGNITUDE_BITS;
}

lowgemm_status lowgemm_make_gating(const lowgemm_experts *e, bool has_gate, Gating *gating) {
    const uint32_t alpha = magnitude_of(&e->alpha), beta = magnitude_of(&e->beta);
    const uint32_t limit = load_raw(&e->limit, 0, sizeof e->limit);
    if ((unsigned)e->activation > LOWGEMM_RELU)
        return FAIL(LOWGEMM_INVALID, "experts.activation: expected a lowgemm_activation, got %d",
                    (int)e->activation);
    if (alpha && e->activation != LOWGEMM_SILU)
        return FAIL(LOWGEMM_INVALID, "experts.alpha: expected 0 unless the activation is SILU");
    if ((beta || limit) && !has_gate)
        return FAIL(LOWGEMM_INVALID, "experts.%s: expected 0 without a gate",
                    beta ? "beta" : "limit");
    if (alpha >= INFINITY_BITS || beta >= INFINITY_BITS)
        return FAIL(LOWGEMM_INVALID, "experts.alpha, experts.beta: expected finite numbers");
    if (limit > INFINITY_BITS)
        return FAIL(LOWGEMM_INVALID, "experts.limit: expected a positive number, or 0 for none");
    *gating = (Gating){e->activation, alpha ? e->alpha : 1, e->beta,
                       limit ? e->limit : float_from_bits(INFINITY_BITS)};
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_make_layer(const lowgemm_experts *experts, const lowgemm_input *x,
                                  ExpertLayer *layer) {
    lowgemm_experts e;
    TRY(READ_STRUCT("experts", experts, &e));
    *layer = (ExpertLayer){.count = e.count,
                           .used = e.used ? e.used : 1,
                           .ids = e.ids,
                           .mix = e.mix,
                           .skip_negative = e.skip_negative,
                           .pinned = e.pinned,
                           .sorts_in_stages = e.sorts_in_stages,
                           .fusion = e.fusion};
    TRY(READ_STRUCT("x", x, &layer->x));
    if (e.count == 0) return FAIL(LOWGEMM_INVALID, "experts.count: expected at least 1, got 0");
    TRY(add_stack(layer, UP, &e.up));
    TRY(add_stack(layer, GATE, &e.gate));
    TRY(add_stack(layer, DOWN, &e.down));
    if (layer->used > MAX_ROWS / larger(layer->x.rows, 1))
        return FAIL(LOWGEMM_INVALID,
                    "experts.used: expected at most %zu choices, got %zu times %zu", MAX_ROWS,
                    layer->x.rows, layer->used);
    TRY(check_shapes(layer));
    TRY(lowgemm_make_gating(&e, is_gated(layer), &layer->gating));
    if (!e.mix || layer->widths[DOWN] || !has_hidden_rows(layer)) return LOWGEMM_OK;
    return FAIL(LOWGEMM_UNSUPPORTED, "experts.down: with mix, a gate or an activation needs one");
}

static size_t rows_of_y(const ExpertLayer *layer) {
    return layer->mix ? layer->x.rows : choices_of(layer);
}

lowgemm_status lowgemm_bind_layer(ExpertLayer *layer, const lowgemm_output *y) {
    TRY(lowgemm_check_input(&layer->x, layer->stacks[UP].weights->layout.k));
    TRY(lowgemm_check_output(y, rows_of_y(layer), columns_of_y(layer), &layer->y));
    if (layer->y.bias)
        return FAIL(LOWGEMM_UNSUPPORTED, "y.bias: expected NULL; each expert has one in its stack");
    return choices_of(layer) ? check_pointer("experts.ids", layer->ids) : LOWGEMM_OK;
}

static lowgemm_status check_ids(const ExpertLayer *layer, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        const int32_t id = layer->ids[i];
        if (id < 0 ? !layer->skip_negative : (size_t)id >= layer->count)
            return FAIL(LOWGEMM_INVALID, "experts.ids[%zu][%zu]: expected 0 to %zu, got %ld",
                        i / layer->used, i % layer->used, layer->count - 1, (long)id);
    }
    return LOWGEMM_OK;
}

/* A host's stages are one batch, which has read all of its inputs before it writes y. */
lowgemm_status lowgemm_check_layer_rows(const Call *call, size_t part, size_t parts) {
    const ExpertLayer *layer = (const ExpertLayer *)call;
    const size_t choices = choices_of(layer), per_expert = layer->count * sizeof(float);
    const OutputRows y = share_of(&layer->y, rows_of_y(layer), columns_of_y(layer), part, parts);
    TRY(lowgemm_check_input_rows(&layer->x, part, parts));
    TRY(lowgemm_check_output_rows(&y));
    for (Matrix matrix = UP; matrix < MATRICES; matrix++) {
        const lowgemm_stack *stack = &layer->stacks[matrix];
        TRY(lowgemm_check_weights_apart(&y, stack->weights));
        TRY(lowgemm_check_apart(&y, "the experts' scales", one_run(stack->scales, per_expert)));
        TRY(lowgemm_check_apart(&y, "the experts' bias",
                                one_run(stack->bias, per_expert * layer->widths[matrix])));
    }
    TRY(check_ids(layer, part_start(choices, part, parts), part_start(choices, part + 1, parts)));
    if (call->scratch)
        return lowgemm_check_apart(&y, "scratch", one_run(call->scratch, call->scratch_bytes));
    TRY(lowgemm_check_apart(&y, "experts.ids", one_run(layer->ids, choices * sizeof *layer->ids)));
    TRY(lowgemm_check_apart(&y, "experts.mix", one_run(layer->mix, choices * sizeof *layer->mix)));
    return lowgemm_check_input_apart(&y, &layer->x, layer->stacks[UP].weights->layout.k);
}
