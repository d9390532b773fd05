/* A recurrent layer with made-up inputs, and its results in float64. */
#ifndef LOWGEMM_CLI_RECURRENT_H
#define LOWGEMM_CLI_RECURRENT_H

#include "base/data.h"
#include "base/system.h"

typedef enum { DELTA_NET, CHANNEL_DELTA_NET, SCAN, CONVOLUTION, LAYER_KINDS } LayerKind;

/* A convolution has heads * dv channels, and d taps. */
typedef struct {
    LayerKind kind;
    size_t sequences, tokens, key_heads, heads, d, dv;
    size_t snapshots; /* default 1 */
    bool starts_at_zero, tiles_heads, keys_first;
    bool fades; /* most values are 0, and most decays are tiny */
} LayerScript;

enum { LAYER_ARRAYS = 8 };

/* Tokens are the outer axis of each tensor, as hosts have them. Each array ends at a guard page. */
typedef struct {
    LayerScript script;
    lowgemm_recurrence recurrence;
    lowgemm_convolution convolution;
    float *out, *final;
    size_t out_floats, state_floats, final_floats; /* the second of one sequence */
    Guarded memory[LAYER_ARRAYS];
} RecurrentLayer;

const char *layer_kind_name(size_t kind);

/* `layer` starts as all zeros, or as an earlier one. */
void layer_make(RecurrentLayer *layer, const LayerScript *script, Random *random);
void layer_free(RecurrentLayer *layer);

lowgemm_status layer_run(const RecurrentLayer *layer, const lowgemm_executor *executor);

/* The largest error of its outputs and of its states, each over the largest exact value. */
double layer_error(const RecurrentLayer *layer);

#endif
