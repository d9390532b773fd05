/* Gathers the constants that a layer is packed from. They come in three ways:
 * - Prepacking offers them one by one, and may free each on return, so all but the last are copied.
 * - With prepacking off, those of the node's own graph can be read when the kernel is made.
 * - Those of an outer graph are inputs of the first run, if prepacking is off or does not reach
 *   them: it looks only one graph up. */
#ifndef LOWGEMM_ORT_CONSTANTS_H
#define LOWGEMM_ORT_CONSTANTS_H

#include "layer.h"

/* Indexes are those of the node's inputs. Set the first four fields, and zero the rest. */
typedef struct {
    Layer *layer;
    size_t codes_input; /* it and all later inputs are constants */
    OrtStatus *(*view)(const Layer *layer, size_t index, const OrtValue *value, Tensor *tensor);
    OrtStatus *(*pack)(Layer *layer, const Tensor tensors[INPUTS]);
    bool awaited[INPUTS];
    Tensor tensors[INPUTS];
    void *copies[INPUTS];
} Constants;

/* When the kernel is made. */
OrtStatus *await_constants(Constants *constants, const OrtKernelInfo *info, bool prepacking);
OrtStatus *pack_if_complete(Constants *constants);

/* When the runtime prepacks. */
OrtStatus *take_constant(Constants *constants, size_t index, const OrtValue *value, bool *taken);

/* In every run. Runs may overlap. */
OrtStatus *pack_if_unpacked(const Constants *constants, const OrtKernelContext *context);

void drop_copies(Constants *constants);

#endif
