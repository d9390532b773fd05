#include "constants.h"

#include "heap.h"
#include "kernels.h"

#include <stdlib.h>
#include <string.h>

static bool awaits_any(const Constants *constants) {
    for (size_t i = 0; i < INPUTS; i++)
        if (constants->awaited[i]) return true;
    return false;
}

static OrtStatus *receive(Constants *constants, size_t index, const OrtValue *value) {
    constants->awaited[index] = false;
    return constants->view(constants->layer, index, value, &constants->tensors[index]);
}

OrtStatus *await_constants(Constants *constants, const OrtKernelInfo *info, bool prepacking) {
    size_t inputs = 0;
    TRY(ort->KernelInfo_GetInputCount(info, &inputs));
    for (size_t i = constants->codes_input; i < inputs; i++) {
        TRY(input_is_present(info, i, &constants->awaited[i]));
        const OrtValue *value = constants->awaited[i] && !prepacking ? own_constant(info, i) : NULL;
        if (value) TRY(receive(constants, i, value));
    }
    return NULL;
}

OrtStatus *pack_if_complete(Constants *constants) {
    if (awaits_any(constants)) return NULL;
    OrtStatus *status = constants->pack(constants->layer, constants->tensors);
    drop_copies(constants);
    return status;
}

OrtStatus *take_constant(Constants *constants, size_t index, const OrtValue *value, bool *taken) {
    *taken = constants->awaited[index];
    if (!*taken) return NULL;
    TRY(receive(constants, index, value));
    TRY(pack_if_complete(constants));
    Tensor *tensor = &constants->tensors[index];
    if (index == constants->codes_input) trim_heap(tensor->bytes);
    if (!awaits_any(constants)) return NULL;

    constants->copies[index] = malloc(tensor->bytes);
    if (!constants->copies[index]) return fail("no memory for %zu bytes of weights", tensor->bytes);
    tensor->data = memcpy(constants->copies[index], tensor->data, tensor->bytes);
    return NULL;
}

OrtStatus *pack_if_unpacked(const Constants *constants, const OrtKernelContext *context) {
    Layer *layer = constants->layer;
    if (atomic_load(&layer->packed)) return NULL;
    Tensor tensors[INPUTS];
    memcpy(tensors, constants->tensors, sizeof tensors);
    for (size_t i = 0; i < INPUTS; i++) {
        if (!constants->awaited[i]) continue;
        const OrtValue *value = NULL;
        TRY(ort->KernelContext_GetInput(context, i, &value));
        if (!value) return fail("node '%s': the runtime withheld a weight", layer->name);
        TRY(constants->view(layer, i, value, &tensors[i]));
    }
    return constants->pack(layer, tensors);
}

void drop_copies(Constants *constants) {
    for (size_t i = 0; i < INPUTS; i++) {
        free(constants->copies[i]);
        constants->copies[i] = NULL;
    }
}
