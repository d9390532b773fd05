/* From a hidden row, which holds gate's and up's products, to a prepared row for down. */
#include "experts/routing.h"
#include "product/prepared.h"

enum { CHUNK = 256 };
_Static_assert(CHUNK % GATING_STEP == 0, "a chunk is whole steps");

/* A chunk's results land at or before the place that it came from. */
static void activate(const ExpertLayer *layer, float *hidden) {
    const lowgemm_weights *down = layer->stacks[DOWN].weights;
    const size_t width = down->layout.k;
    const bool gated = layer->widths[GATE] || layer->fusion;
    for (size_t first = 0; first < width; first += CHUNK) {
        _Alignas(LINE) float gates[CHUNK], linear[CHUNK];
        const size_t count = smaller(CHUNK, width - first), padded = round_up(count, GATING_STEP);
        if (layer->fusion == LOWGEMM_INTERLEAVED) {
            for (size_t i = 0; i < count; i++) {
                gates[i] = hidden[2 * (first + i)];
                linear[i] = hidden[2 * (first + i) + 1];
            }
        } else {
            memcpy(gates, hidden + first, count * sizeof *gates);
            if (gated) memcpy(linear, hidden + width + first, count * sizeof *linear);
        }
        for (size_t i = count; i < padded; i++) gates[i] = linear[i] = 0;
        down->tier->kernels->activate(&layer->gating, gates, gated ? linear : NULL, padded);
        memcpy(hidden + first, gates, count * sizeof *gates);
    }
}

void lowgemm_activate_row(const ExpertLayer *layer, const Group *group, size_t row, float *hidden) {
    activate(layer, hidden);
    const PreparedRow to = {product_of(layer, DOWN, group->expert, group->rows),
                            group->prepared[DOWN], row};
    lowgemm_prepare_row(&to, &(lowgemm_input){.rows = 1, .data = hidden}, 0, true);
}
