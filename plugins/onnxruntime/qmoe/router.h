/* Chooses each row's experts and their weights, as the runtime's CPU kernel does. */
#ifndef LOWGEMM_ORT_QMOE_ROUTER_H
#define LOWGEMM_ORT_QMOE_ROUTER_H

#include "host/host.h"

typedef struct {
    size_t experts, used;
    bool normalize;         /* the chosen experts' weights sum to 1 */
    bool softmax_of_chosen; /* so do those that come from the logits, whatever `normalize` says */
    Tensor logits, weights; /* [rows][experts]; the weights are optional */
} Router;

/* Writes `used` of each. The index is -1 for an expert whose weight is too small to count. */
void route_row(const Router *router, size_t row, int32_t *ids, float *mix);

#endif
