#include "host/constants.h"

#include "host/kernel_info.h"

#include <stdlib.h>
#include <string.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

/* glibc keeps freed originals of up to 32 MiB for later calls of malloc, but packed weights lie
 * outside its heap and never reuse them. A trim walks all of them, so small matrices share one. */
static void trim_heap(size_t bytes) {
    enum { BYTES_PER_TRIM = 16 << 20 };
    static atomic_size_t untrimmed;
    if (atomic_fetch_add(&untrimmed, bytes) < BYTES_PER_TRIM) return;
    atomic_store(&untrimmed, bytes);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void release_packed(Packed *packed) {
    if (!packed) return;
    lowgemm_free(packed->weights);
    free(packed->bias);
    free(packed);
}

/* If calls overlap, the first to finish counts. The runtime's allocator is of no use here: it gives
 * no huge pages, which slows decoding, and its arena grows by doubling. */
static OrtStatus *pack(Constants *constants, const Tensor tensors[PARTS]) {
    Packed *packed = calloc(1, sizeof *packed), *none = NULL;
    if (!packed) return fail("no memory for a node");
    OrtStatus *status = constants->pack(constants, tensors, packed);
    if (status || !atomic_compare_exchange_strong(&constants->packed, &none, packed))
        release_packed(packed);
    return status;
}

static void drop_copies(Constants *constants) {
    for (Part part = CODES; part < PARTS; part++) {
        free(constants->copies[part]);
        constants->copies[part] = NULL;
    }
}

static OrtStatus *receive(Constants *constants, Part part, const OrtValue *value) {
    constants->awaited[part] = false;
    return constants->view(constants, part, value, &constants->tensors[part]);
}

OrtStatus *await_constants(Constants *constants, const OrtKernelInfo *info) {
    for (Part part = CODES; part < PARTS; part++) {
        const size_t input = constants->inputs[part];
        TRY(input_is_present(info, input, &constants->awaited[part]));
        const OrtValue *value = constants->awaited[part] ? own_constant(info, input) : NULL;
        if (value) TRY(receive(constants, part, value));
    }
    return NULL;
}

bool awaits_any(const Constants *constants) {
    return memchr(constants->awaited, true, sizeof constants->awaited) != NULL;
}

OrtStatus *pack_if_complete(Constants *constants) {
    if (awaits_any(constants)) return NULL;
    OrtStatus *status = pack(constants, constants->tensors);
    drop_copies(constants);
    return status;
}

OrtStatus *take_constant(Constants *constants, int input, const OrtValue *value, bool *taken) {
    Part part = CODES;
    while (part < PARTS && constants->inputs[part] != (size_t)input) part++;
    *taken = part < PARTS;
    if (!*taken || atomic_load(&constants->packed)) return NULL;
    Tensor *tensor = &constants->tensors[part];
    TRY(receive(constants, part, value));
    if (part == CODES) trim_heap(tensor->bytes);
    if (!awaits_any(constants)) return pack_if_complete(constants);
    constants->copies[part] = malloc(tensor->bytes);
    if (!constants->copies[part]) return fail("no memory for %zu bytes of weights", tensor->bytes);
    tensor->data = memcpy(constants->copies[part], tensor->data, tensor->bytes);
    return NULL;
}

OrtStatus *pack_if_unpacked(Constants *constants, const OrtKernelContext *context) {
    if (atomic_load(&constants->packed)) return NULL;
    Tensor tensors[PARTS];
    memcpy(tensors, constants->tensors, sizeof tensors);
    for (Part part = CODES; part < PARTS; part++) {
        if (!constants->awaited[part]) continue;
        const OrtValue *value = NULL;
        TRY(ort->KernelContext_GetInput(context, constants->inputs[part], &value));
        if (!value)
            return FAIL_IN(constants, "the runtime withheld its input %zu",
                           constants->inputs[part]);
        TRY(constants->view(constants, part, value, &tensors[part]));
    }
    return pack(constants, tensors);
}

void release_constants(Constants *constants) {
    drop_copies(constants);
    release_packed(constants->packed);
}

OrtStatus *widen_bias(const Constants *constants, const Tensor *bias, size_t count, float **copy) {
    if (bias->type == LOWGEMM_PACKED)
        return FAIL_IN(constants, "%s", "bias: the tensor has the wrong type");
    const size_t size = float_bytes(bias->type);
    if (bias->bytes != count * size)
        return FAIL_IN(constants, "bias: expected %zu values, got %zu", count, bias->bytes / size);
    *copy = malloc(count * sizeof **copy);
    if (!*copy) return FAIL_IN(constants, "no memory for %zu bias values", count);
    return CHECKED_IN(constants, lowgemm_to_floats(bias->type, bias->data, count, *copy));
}
