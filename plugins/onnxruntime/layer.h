/* One node's packed weights, and its product on the runtime's threads. */
#ifndef LOWGEMM_ORT_LAYER_H
#define LOWGEMM_ORT_LAYER_H

#include "node.h"
#include "settings.h"

typedef struct {
    const void *data; /* NULL where absent */
    size_t bytes;
    lowgemm_type type;
} Tensor;

/* Starts as zeros. Once packed it is only read, so runs may overlap. */
typedef struct {
    char name[128]; /* for messages */
    lowgemm_weights *weights;
    float *bias;
    int64_t n, k;
    size_t threads;
    lowgemm_compute compute;
} Layer;

void start_layer(Layer *layer, const char *name, const int64_t attributes[ATTRIBUTES]);

/* Views the constant at input `index`. Fails unless it is flat or has a row for each output. */
OrtStatus *view_constant(const Layer *layer, size_t index, const OrtValue *value, Tensor *tensor);

/* Keeps nothing of the tensors. Release the layer even if this fails. */
OrtStatus *pack_layer(Layer *layer, Settings *settings, const int64_t attributes[ATTRIBUTES],
                      const Tensor tensors[INPUTS]);

/* Multiplies the context's first input into its first output. */
OrtStatus *run_layer(const Layer *layer, OrtKernelContext *context);

void release_layer(Layer *layer);

#endif
