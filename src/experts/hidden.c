/* The activation of hidden rows, which hold gate's and up's products. */
#include "base/float_state.h"
#include "base/structs.h"
#include "experts/routing.h"
#include "product/checks.h"

enum { CHUNK = 256 };
_Static_assert(CHUNK % GATING_STEP == 0, "a chunk is whole steps");

/* The inputs are every `step`th number. A chunk is read before its results are written. */
static void activate(const Tier *tier, const Gating *gating, const float *gate, const float *up,
                     size_t step, size_t width, float *y) {
    const size_t in_place = step == 1 ? width / GATING_STEP * GATING_STEP : 0;
    tier->kernels->activate(gating, gate, up, y, in_place);
    for (size_t first = in_place; first < width; first += CHUNK) {
        _Alignas(LINE) float gates[CHUNK], linear[CHUNK];
        const size_t count = smaller(CHUNK, width - first), padded = round_up(count, GATING_STEP);
        if (step == 2) {
            for (size_t i = 0; i < count; i++) {
                gates[i] = gate[2 * (first + i)];
                linear[i] = up[2 * (first + i)];
            }
        } else {
            memcpy(gates, gate + first, count * sizeof *gates);
            if (up) memcpy(linear, up + first, count * sizeof *linear);
        }
        for (size_t i = count; i < padded; i++) gates[i] = linear[i] = 0;
        tier->kernels->activate(gating, gates, up ? linear : NULL, gates, padded);
        memcpy(y + first, gates, count * sizeof *gates);
    }
}

void lowgemm_activate_row(const ExpertLayer *layer, float *hidden, size_t width) {
    const Tier *tier = layer->stacks[UP].weights->tier;
    if (layer->fusion == LOWGEMM_INTERLEAVED)
        activate(tier, &layer->gating, hidden, hidden + 1, 2, width, hidden);
    else
        activate(tier, &layer->gating, hidden, is_gated(layer) ? hidden + width : NULL, 1, width,
                 hidden);
}

lowgemm_status lowgemm_activate(const lowgemm_experts *experts, const float *gate, const float *up,
                                size_t count, float *y) {
    lowgemm_experts e;
    Gating gating;
    const Tier *tier;
    TRY(READ_STRUCT("experts", experts, &e));
    TRY(lowgemm_make_gating(&e, up != NULL, &gating));
    TRY(lowgemm_current_tier(&tier));
    if (!count) return LOWGEMM_OK;
    TRY(check_pointer("gate", gate));
    TRY(check_pointer("y", y));
    if (count > PTRDIFF_MAX / sizeof *y)
        return FAIL(LOWGEMM_INVALID, "count: %zu floats overflow the address space", count);
    const OutputRows row = {&(lowgemm_output){.data = y}, count, 0, 1};
    if (y != gate) TRY(lowgemm_check_apart(&row, "gate", one_run(gate, count * sizeof *y)));
    if (y != up) TRY(lowgemm_check_apart(&row, "up", one_run(up, count * sizeof *y)));
    FloatState caller = enter_default_float_state();
    activate(tier, &gating, gate, up, 1, count, y);
    restore_float_state(caller);
    return LOWGEMM_OK;
}
