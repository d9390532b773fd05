/* The input picks a layer of experts: its formats, shapes, gating and routing. It overwrites parts
 * of the weights and activations with any bytes, and may spoil one argument.
 *
 * A refusal must leave the output alone. A result must have the scalar reference's bits on every
 * tier, in one call and in stages, and a row must have the same bits alone. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

enum { UP, GATE, DOWN, STACKS, MOST_WORK = 1 << 18 };

static Source sources[STACKS];

typedef struct {
    lowgemm_experts experts; /* without its weights */
    lowgemm_input x;
    bool has[STACKS];
    size_t n;
    lowgemm_type y_type;
} Layer;

static size_t draw_width(size_t multiple) {
    return (draw(rarely() ? 300 : 40) / multiple + 1) * multiple;
}

static float *draw_floats(size_t count) {
    float *values = poisoned(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = 4 * random_normal(&seeded);
    if (rarely()) overwrite(values, count * sizeof *values);
    return values;
}

static lowgemm_stack *stack_of(lowgemm_experts *experts, size_t which) {
    return which == UP ? &experts->up : which == GATE ? &experts->gate : &experts->down;
}

static void draw_stack(Layer *layer, size_t which, const Format *format, size_t n, size_t k) {
    const size_t count = layer->experts.count;
    Source *source = &sources[which];
    source_make(source, format, count * n, k, (Fill)draw(FILL_EXTREME + 1), &seeded);
    overwrite(source->codes.data, source->codes.bytes);
    if (rarely()) overwrite(source->scales.data, source->scales.bytes);
    lowgemm_stack *stack = stack_of(&layer->experts, which);
    if (draw(2)) stack->scales = draw_floats(count);
    if (draw(2)) stack->bias = draw_floats(count * n);
    layer->has[which] = true;
    layer->n = n;
}

static void draw_stacks(Layer *layer) {
    lowgemm_experts *e = &layer->experts;
    const Format *up = draw_format(), *down = draw(4) ? draw_format() : NULL;
    const size_t k = draw_width(up->k_multiple), hidden = draw_width(down ? down->k_multiple : 1);
    e->count = 1 + draw(6) % (MOST_WORK / k / hidden + 1);
    if (down) e->fusion = (lowgemm_fusion)draw(LOWGEMM_HALVES + 1);
    draw_stack(layer, UP, up, e->fusion ? 2 * hidden : hidden, k);
    if (!down) return;
    if (!e->fusion && draw(2)) {
        const Format *gate = draw_format();
        draw_stack(layer, GATE, k % gate->k_multiple ? up : gate, hidden, k);
    }
    draw_stack(layer, DOWN, down, draw_width(1), hidden);
    e->activation = (lowgemm_activation)draw(LOWGEMM_RELU + 1);
    if (e->activation == LOWGEMM_SILU) e->alpha = (float)draw(4) / 2;
    if (!e->fusion && !layer->has[GATE]) return;
    e->beta = (float)draw(2);
    e->limit = (float)draw(8);
}

static void draw_rows(Layer *layer) {
    lowgemm_experts *e = &layer->experts;
    lowgemm_input *x = &layer->x;
    const size_t k = sources[UP].k;
    e->used = 1 + draw(3);
    e->skip_negative = rarely();
    x->rows = 1 + draw(draw(4) ? 5 : 60) % (MOST_WORK / e->used / k / (sources[UP].n + 16) + 1);
    x->stride = k + draw(3);
    x->type = (lowgemm_type)draw(FLOAT_TYPES);
    x->compute = (lowgemm_compute)draw(MODES);
    const size_t count = (x->rows - 1) * x->stride + k, choices = x->rows * e->used;
    void *data = poisoned(count * element_bytes(x->type));
    for (size_t i = 0; i < count; i++) store_element(x->type, data, i, random_normal(&seeded));
    overwrite(data, count * element_bytes(x->type));
    x->data = data;
    int32_t *ids = poisoned(choices * sizeof *ids);
    for (size_t i = 0; i < choices; i++)
        ids[i] = (int32_t)draw(e->count + e->skip_negative) - e->skip_negative;
    e->ids = ids;
    if (draw(2)) e->mix = draw_floats(choices);
    layer->y_type = (lowgemm_type)draw(FLOAT_TYPES);
}

/* Only in ways that must be refused, since the library cannot know the size of X or Y. */
static void spoil(Layer *layer) {
    lowgemm_experts *e = &layer->experts;
    switch (draw(8)) {
    case 0: e->struct_size = draw(offsetof(lowgemm_experts, ids)); break;
    case 1: e->count = draw(2) ? 0 : sources[UP].n + 1 + draw(256); break;
    case 2:
        ((int32_t *)e->ids)[draw(layer->x.rows * e->used)] = (int32_t)(e->count + draw(9));
        break;
    case 3: e->ids = NULL; break;
    case 4: e->fusion = (lowgemm_fusion)(LOWGEMM_HALVES + 1 + draw(256)); break;
    case 5: e->activation = (lowgemm_activation)(LOWGEMM_RELU + 1 + draw(256)); break;
    case 6: *(draw(2) ? &e->alpha : &e->beta) = NAN; break;
    default: e->limit = -1;
    }
}

static lowgemm_status run_stages(lowgemm_experts experts, const lowgemm_input *x,
                                 const lowgemm_output *y) {
    const size_t threads = 1 + draw(5), offset = draw(64);
    size_t bytes, stages = 0;
    experts.pinned = rarely();
    lowgemm_status status = lowgemm_experts_bytes(&experts, x, threads, &bytes);
    if (status) return status;
    char *scratch = (char *)poisoned(offset + bytes) + offset;
    status = lowgemm_experts_prepare(&experts, x, y, threads, scratch, bytes, &stages);
    for (size_t stage = 0; stage < stages; stage++)
        for (size_t thread = threads; thread--;)
            check(!lowgemm_experts_run(scratch, bytes, stage, thread));
    return status;
}

static size_t outputs_a_row(const Layer *layer) {
    return layer->n * (layer->experts.mix ? 1 : layer->experts.used);
}

/* Returns Y, or NULL if the layer was refused. */
static const void *run(const Layer *layer, const Tier *tier) {
    lowgemm_experts experts = layer->experts;
    lowgemm_weights *weights[STACKS] = {0};
    lowgemm_force_tier(tier);
    for (size_t i = 0; i < STACKS; i++) {
        if (layer->has[i]) check(!source_pack(&sources[i], &weights[i]));
        stack_of(&experts, i)->weights = weights[i];
    }
    lowgemm_force_tier(NULL);
    const size_t bytes = layer->x.rows * outputs_a_row(layer) * element_bytes(layer->y_type);
    const lowgemm_output y = {
        .struct_size = sizeof y, .data = poisoned(bytes), .type = layer->y_type};
    const lowgemm_status status = draw(2) ? run_stages(experts, &layer->x, &y)
                                          : lowgemm_route(&experts, &layer->x, &y, draw(3));
    for (size_t i = 0; i < STACKS; i++) lowgemm_free(weights[i]);
    if (!status) return y.data;
    check(is_untouched(y.data, bytes) && *lowgemm_last_error());
    return NULL;
}

static void check_same(const Layer *layer, const void *y, const void *reference, size_t first_row) {
    const size_t length = outputs_a_row(layer);
    check(y != NULL);
    for (size_t i = 0; i < layer->x.rows * length; i++)
        check(same_number(load_element(layer->y_type, y, i),
                          load_element(layer->y_type, reference, first_row * length + i)));
}

static Layer row_alone(Layer layer, size_t row) {
    layer.x.rows = 1;
    layer.x.data = (const char *)layer.x.data + row * layer.x.stride * element_bytes(layer.x.type);
    layer.experts.ids += row * layer.experts.used;
    if (layer.experts.mix) layer.experts.mix += row * layer.experts.used;
    return layer;
}

void fuzz_experts(bool fused) {
    Layer layer = {.experts.struct_size = sizeof layer.experts, .x.struct_size = sizeof layer.x};
    draw_stacks(&layer);
    draw_rows(&layer);
    snprintf(doing, sizeof doing, "%zu experts of %s, %zu of them for %zu rows, K=%zu, mode %d",
             layer.experts.count, sources[UP].format->name, layer.experts.used, layer.x.rows,
             sources[UP].k, layer.x.compute);
    const bool must_fail = rarely();
    if (must_fail) spoil(&layer);

    const void *expected = run(&layer, lowgemm_reference_tier(fused));
    check(!expected == must_fail || (!expected && layer.x.compute == LOWGEMM_COMPUTE_LUT));
    for (size_t i = 1; expected && lowgemm_tier_at(i); i++) {
        if (!rounds_as(lowgemm_tier_at(i), fused)) continue;
        const size_t row = draw(layer.x.rows);
        const Layer alone = row_alone(layer, row);
        check_same(&layer, run(&layer, lowgemm_tier_at(i)), expected, 0);
        check_same(&alone, run(&alone, lowgemm_tier_at(i)), expected, row);
    }
}
