#include "samples/recurrent.h"

#include <math.h>
#include <stdlib.h>

enum { Q, K, V, G, BETA, INITIAL, FINAL, OUT };

const char *layer_kind_name(size_t kind) {
    static const char *const names[LAYER_KINDS] = {"delta", "channel-delta", "scan", "convolution"};
    return kind < LAYER_KINDS ? names[kind] : NULL;
}

/* ---- Making it up ---- */

static float *draw(RecurrentLayer *layer, int array, size_t count, float factor, Random *random) {
    float *values = guarded_place(&layer->memory[array], count * sizeof *values, true);
    for (size_t i = 0; i < count; i++) values[i] = random ? factor * random_normal(random) : NAN;
    return values;
}

static lowgemm_tensor by_token(const LayerScript *s, const float *data, size_t heads, size_t size) {
    const size_t row = size * sizeof *data;
    return (lowgemm_tensor){data,
                            {s->sequences, heads, s->tokens, size},
                            {row * heads * s->tokens, row, row * heads},
                            LOWGEMM_F32};
}

static void make_recurrence(RecurrentLayer *layer, const float *v, Random *random) {
    const LayerScript *s = &layer->script;
    const size_t tokens = s->sequences * s->tokens, keys = tokens * s->key_heads * s->d;
    const size_t each = s->kind == CHANNEL_DELTA_NET ? s->d : 1;
    const size_t decays = s->kind == SCAN ? s->heads : tokens * s->heads * each;
    const float length = s->d < 16 ? 0.4F / sqrtf((float)s->d) : 2 / sqrtf((float)s->d);
    float *g = draw(layer, G, decays, 1, random);
    float *beta = draw(layer, BETA, tokens * s->heads, s->kind == SCAN ? 6 : 0.2F, random);
    for (size_t i = 0; i < decays; i++) g[i] = -g[i] * g[i] * (s->fades ? 100 : 0.1F);
    for (size_t i = 0; i < tokens * s->heads; i++) beta[i] += s->kind == SCAN ? -2 : 0.5F;
    lowgemm_recurrence *r = &layer->recurrence;
    r->q = by_token(s, draw(layer, Q, keys, length, random), s->key_heads, s->d);
    r->k = by_token(s, draw(layer, K, keys, length, random), s->key_heads, s->d);
    r->v = by_token(s, v, s->heads, s->dv);
    r->beta = by_token(s, beta, s->heads, 1);
    for (int axis = 0; axis < 3; axis++) r->out_byte_strides[axis] = r->v.byte_strides[axis];
    r->softplus = s->kind == SCAN;
    r->rule = s->kind == SCAN ? LOWGEMM_SELECTIVE_SCAN : LOWGEMM_DELTA_RULE;
    if (s->kind == SCAN)
        r->rates = g;
    else
        r->g = by_token(s, g, s->heads, each);
}

void layer_make(RecurrentLayer *layer, const LayerScript *s, Random *random) {
    const size_t channels = s->heads * s->dv;
    layer->script = *s;
    layer->out_floats = s->sequences * s->tokens * channels;
    layer->state_floats = channels * (s->d - (s->kind == CONVOLUTION));
    const size_t states_floats = s->sequences * layer->state_floats;
    layer->final_floats = (s->snapshots ? s->snapshots : 1) * states_floats;
    layer->out = draw(layer, OUT, layer->out_floats, 0, NULL);
    layer->final = draw(layer, FINAL, layer->final_floats, 0, NULL);
    float *v = draw(layer, V, layer->out_floats, 1, random);
    for (size_t i = 0; s->fades && i < layer->out_floats; i++)
        if (i / channels % 24) v[i] = 0;
    const lowgemm_states states = {
        .initial = s->starts_at_zero ? NULL : draw(layer, INITIAL, states_floats, 1, random),
        .final = layer->final,
        .snapshots = s->snapshots};
    layer->recurrence = (lowgemm_recurrence){.struct_size = sizeof layer->recurrence,
                                             .out = layer->out,
                                             .states = states,
                                             .tiles_heads = s->tiles_heads,
                                             .keys_first = s->keys_first};
    if (s->kind != CONVOLUTION) {
        make_recurrence(layer, v, random);
        return;
    }
    layer->convolution =
        (lowgemm_convolution){.struct_size = sizeof layer->convolution,
                              .x = by_token(s, v, 1, channels),
                              .weights = draw(layer, K, channels * s->d, 1, random),
                              .taps = s->d,
                              .bias = draw(layer, G, channels, 1, random),
                              .out = layer->out,
                              .states = states,
                              .activation = LOWGEMM_SILU};
}

void layer_free(RecurrentLayer *layer) {
    for (size_t i = 0; i < LAYER_ARRAYS; i++) guarded_free(&layer->memory[i]);
}

lowgemm_status layer_run(const RecurrentLayer *layer, const lowgemm_executor *executor) {
    return layer->script.kind == CONVOLUTION ? lowgemm_convolve_on(&layer->convolution, executor)
                                             : lowgemm_recur_on(&layer->recurrence, executor);
}

/* ---- In float64, for one sequence and one output channel ---- */

typedef struct {
    double error, size;
} Distance;

typedef struct {
    const RecurrentLayer *layer;
    size_t sequence, channel;
    double *state; /* the channel's d numbers */
    Distance outputs, states;
} Walk;

static void compare(Distance *distance, double ours, double exact) {
    distance->error = isnan(ours) ? INFINITY : fmax(distance->error, fabs(ours - exact));
    distance->size = fmax(distance->size, fabs(exact));
}

static const float *row(const lowgemm_tensor *tensor, size_t sequence, size_t head, size_t token) {
    const size_t *strides = tensor->byte_strides;
    return (const float *)tensor->data +
           (sequence * strides[0] + head * strides[1] + token * strides[2]) / sizeof(float);
}

static double step_recurrence(const Walk *walk, size_t t) {
    const LayerScript *s = &walk->layer->script;
    const lowgemm_recurrence *r = &walk->layer->recurrence;
    const size_t n = walk->sequence, head = walk->channel / s->dv;
    const size_t key_head = s->tiles_heads ? head % s->key_heads : head * s->key_heads / s->heads;
    const float *q = row(&r->q, n, key_head, t), *k = row(&r->k, n, key_head, t);
    double beta = *row(&r->beta, n, head, t), recall = 0, out = 0, decay = 0;
    if (s->kind == SCAN) beta = log1p(exp(beta));
    for (size_t i = 0; i < s->d; i++) {
        if (!i || s->kind == CHANNEL_DELTA_NET)
            decay = exp(s->kind == SCAN ? r->rates[head] * beta : row(&r->g, n, head, t)[i]);
        walk->state[i] *= decay;
        recall += s->kind == SCAN ? 0 : walk->state[i] * k[i];
    }
    const double update = beta * (row(&r->v, n, head, t)[walk->channel % s->dv] - recall);
    for (size_t i = 0; i < s->d; i++) out += (walk->state[i] += k[i] * update) * q[i];
    return s->kind == SCAN ? out : out / sqrt((double)s->d);
}

static double step_convolution(const Walk *walk, size_t t) {
    const lowgemm_convolution *c = &walk->layer->convolution;
    double sum = c->bias[walk->channel];
    walk->state[c->taps - 1] = row(&c->x, walk->sequence, 0, t)[walk->channel];
    for (size_t i = 0; i < c->taps; i++) {
        sum += c->weights[walk->channel * c->taps + i] * walk->state[i];
        if (i) walk->state[i - 1] = walk->state[i];
    }
    return sum / (1 + exp(-sum));
}

static void walk_channel(Walk *walk) {
    const RecurrentLayer *layer = walk->layer;
    const LayerScript *s = &layer->script;
    const size_t channels = s->heads * s->dv, kept = layer->state_floats / channels;
    const bool is_strided = s->keys_first && s->kind != CONVOLUTION;
    const size_t column = walk->channel % s->dv, step = is_strided ? s->dv : 1;
    const size_t first =
        walk->sequence * layer->state_floats +
        (is_strided ? (walk->channel - column) * kept + column : walk->channel * kept);
    const float *initial = layer->recurrence.states.initial;
    for (size_t i = 0; i < kept; i++) walk->state[i] = initial ? initial[first + i * step] : 0;
    for (size_t t = 0; t < s->tokens; t++) {
        compare(&walk->outputs,
                layer->out[(walk->sequence * s->tokens + t) * channels + walk->channel],
                s->kind == CONVOLUTION ? step_convolution(walk, t) : step_recurrence(walk, t));
        const size_t snapshot = (s->tokens - 1 - t) * s->sequences * layer->state_floats;
        for (size_t i = 0; snapshot < layer->final_floats && i < kept; i++)
            compare(&walk->states, layer->final[snapshot + first + i * step], walk->state[i]);
    }
}

/* A state that has faded away is held to the outputs' size. */
double layer_error(const RecurrentLayer *layer) {
    const LayerScript *s = &layer->script;
    Walk walk = {.layer = layer, .state = allocate(s->d, sizeof(double))};
    for (; walk.sequence < s->sequences; walk.sequence++)
        for (walk.channel = 0; walk.channel < s->heads * s->dv; walk.channel++) walk_channel(&walk);
    free(walk.state);
    return fmax(walk.outputs.error / walk.outputs.size,
                walk.states.error / fmax(walk.states.size, walk.outputs.size));
}
