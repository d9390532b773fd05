/* One matrix's product, for MatMulNBits and for QDQ. */
#ifndef LOWGEMM_ORT_LAYER_H
#define LOWGEMM_ORT_LAYER_H

#include "host/constants.h"
#include "host/kernel_info.h"
#include "host/settings.h"

/* Starts as zeros. Runs may overlap. */
typedef struct {
    Constants constants;
    char name[NAME_BYTES];
    Settings *settings;
    int64_t n, k, bits, block_size, level;
    float *addend; /* a folded Add's or a Gemm's, in place of MatMulNBits' own bias */
} Layer;

/* Also chooses the mode. */
OrtStatus *pack_layer(const Layer *layer, const lowgemm_source *source, Packed *packed);

/* Keeps nothing of the value. */
OrtStatus *set_addend(Layer *layer, const OrtValue *value);

/* Multiplies the context's first input into its first output. */
OrtStatus *run_layer(const Layer *layer, OrtKernelContext *context);

void release_layer(Layer *layer);

#endif
