/* One thing differs from the runtime: a NaN reaches its row's output, and is not dropped. */
#include "qmoe/router.h"

#include <math.h>

/* The runtime leaves out an expert with this weight or less, negative ones included. */
#define NEGLIGIBLE 1e-8f

static float number_at(const Tensor *tensor, size_t index) {
    if (tensor->type == LOWGEMM_F32) return ((const float *)tensor->data)[index];
    float value = 0;
    lowgemm_to_floats(tensor->type, (const uint16_t *)tensor->data + index, 1, &value);
    return value;
}

/* Best first. Among equal logits the higher index wins, and NaN beats all. */
static void keep_largest(const Router *router, size_t row, int32_t *ids, float *logits) {
    const size_t used = router->used, first = row * router->experts;
    for (size_t expert = 0; expert < router->experts; expert++) {
        const float logit = number_at(&router->logits, first + expert);
        size_t place = expert < used ? expert : used;
        for (; place && (logit >= logits[place - 1] || isnan(logit)); place--) {
            if (place == used) continue;
            logits[place] = logits[place - 1];
            ids[place] = ids[place - 1];
        }
        if (place == used) continue;
        logits[place] = logit;
        ids[place] = (int32_t)expert;
    }
}

static float softmax_sum(const Router *router, size_t row, float largest) {
    const Tensor *logits = &router->logits;
    float sum = 0;
    for (size_t at = row * router->experts; at < (row + 1) * router->experts; at++)
        sum += expf(number_at(logits, at) - largest);
    return sum;
}

void route_row(const Router *router, size_t row, int32_t *ids, float *mix) {
    const Tensor *weights = &router->weights;
    keep_largest(router, row, ids, mix);
    const float largest = mix[0];
    float sum = 0;
    for (size_t i = 0; i < router->used; i++) {
        const size_t at = row * router->experts + (size_t)ids[i];
        mix[i] = weights->data && !isnan(largest) ? number_at(weights, at) : expf(mix[i] - largest);
        sum += mix[i];
    }
    if (!router->normalize && weights->data)
        sum = 1;
    else if (!router->normalize && !router->softmax_of_chosen)
        sum = softmax_sum(router, row, largest);
    const float factor = sum == 0 ? 0 : 1 / sum;
    for (size_t i = 0; i < router->used; i++) {
        mix[i] *= factor;
        if (mix[i] <= NEGLIGIBLE) ids[i] = -1;
    }
}
