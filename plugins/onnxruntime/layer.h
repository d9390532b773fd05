/* One node's packed weights, and its product on the runtime's threads. */
#ifndef LOWGEMM_ORT_LAYER_H
#define LOWGEMM_ORT_LAYER_H

#include "node.h"
#include "settings.h"

#include <stdatomic.h>

typedef struct {
    lowgemm_weights *weights;
    float *bias;
    lowgemm_compute compute;
} Packed;

/* Starts as zeros. Runs may overlap. */
typedef struct {
    char name[128]; /* for messages */
    Settings *settings;
    int64_t n, k, bits, block_size, level;
    float *addend; /* a folded Add's or a Gemm's, in place of MatMulNBits' own bias */
    _Atomic(Packed *) packed;
} Layer;

static inline OrtStatus *checked_in(const Layer *layer, lowgemm_status status) {
    return status ? FAIL_IN(layer, "%s", lowgemm_last_error()) : NULL;
}

void start_layer(Layer *layer, const char *name, const int64_t attributes[ATTRIBUTES],
                 Settings *settings);

/* Views the constant at input `index`. Fails unless its type suits that input, and it is flat or
 * has a row for each output. */
OrtStatus *view_constant(const Layer *layer, size_t index, const OrtValue *value, Tensor *tensor);

/* Keeps nothing of the tensors. If calls overlap, the first to finish counts. */
OrtStatus *pack_layer(Layer *layer, const Tensor tensors[INPUTS]);

/* These keep nothing of the value. */
OrtStatus *set_addend(Layer *layer, const OrtValue *value);
OrtStatus *set_gemm_bias(Layer *layer, const OrtValue *value);

/* Multiplies the context's first input into its first output. */
OrtStatus *run_layer(const Layer *layer, OrtKernelContext *context);

void release_layer(Layer *layer);

#endif
