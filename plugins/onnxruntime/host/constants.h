/* Gathers the constants of one matrix, and packs it as soon as it may. They come in three ways:
 * - Those of the node's own graph can be read from when the kernel is made until it has taken them.
 *   With prepacking on, packing waits for the first offer, so that originals are freed as it goes.
 * - Prepacking also offers those of the graph above, and may free each on return. So what is
 *   offered before the rest is known is copied.
 * - The others are inputs of the first run. */
#ifndef LOWGEMM_ORT_CONSTANTS_H
#define LOWGEMM_ORT_CONSTANTS_H

#include "host/host.h"

#include <stdatomic.h>

typedef enum { CODES, SCALES, ZERO_POINTS, BIASES, PARTS } Part;

typedef struct {
    lowgemm_weights *weights;
    float *bias; /* NULL where absent */
    lowgemm_compute compute;
} Packed;

/* The first member of what the two functions need. Set the first four fields, and zero the rest. */
typedef struct Constants {
    const char *name;     /* the node's */
    const size_t *inputs; /* the node's input for each part, if it has that */
    OrtStatus *(*view)(const struct Constants *, Part part, const OrtValue *value, Tensor *tensor);
    OrtStatus *(*pack)(const struct Constants *, const Tensor tensors[PARTS], Packed *packed);
    bool awaited[PARTS];
    Tensor tensors[PARTS];
    void *copies[PARTS];
    _Atomic(Packed *) packed;
} Constants;

/* When the kernel is made. */
OrtStatus *await_constants(Constants *constants, const OrtKernelInfo *info);
bool awaits_any(const Constants *constants);
OrtStatus *pack_if_complete(Constants *constants);

/* When the runtime prepacks. It sets `taken` if that input is one of the parts. */
OrtStatus *take_constant(Constants *constants, int input, const OrtValue *value, bool *taken);

/* In every run. Runs may overlap. */
OrtStatus *pack_if_unpacked(Constants *constants, const OrtKernelContext *context);

void release_constants(Constants *constants);

/* The caller frees the copy. */
OrtStatus *widen_bias(const Constants *constants, const Tensor *bias, size_t count, float **copy);

#endif
