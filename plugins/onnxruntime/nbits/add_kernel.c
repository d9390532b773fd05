/* A folded Add. Its product has added the constant already, so this passes the sum on: at no cost
 * where the runtime can tell that the two have one size, and else by a copy. */
#include "nbits/directory.h"

#include <stdlib.h>
#include <string.h>

enum { PART_BYTES = 64 * 1024 };

typedef struct {
    OrtKernelImpl base;
    size_t product_input;
} AddKernel;

typedef struct {
    Tensor sum;
    void *destination;
} Copy;

static void copy_part(void *argument, size_t part) {
    const Copy *copy = argument;
    size_t start = part * PART_BYTES, rest = copy->sum.bytes - start;
    memcpy((char *)copy->destination + start, (const char *)copy->sum.data + start,
           rest < PART_BYTES ? rest : PART_BYTES);
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    const OrtValue *input = NULL;
    OrtValue *output = NULL;
    Copy copy = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(ort->KernelContext_GetInput(context, ((AddKernel *)base)->product_input, &input));
    TRY(view_tensor(input, &copy.sum, &shape, &rank));
    TRY(ort->KernelContext_GetOutput(context, 0, shape, rank, &output));
    TRY(ort->GetTensorMutableData(output, &copy.destination));
    if (!copy.sum.bytes || copy.destination == copy.sum.data) return NULL;
    size_t parts = divide_up(copy.sum.bytes, PART_BYTES);
    return ort->KernelContext_ParallelFor(context, copy_part, parts, 0, &copy);
}

/* The product has a copy, so the runtime may free the original. */
static OrtStatus *ORT_API_CALL give_up_constant(OrtKernelImpl *base, const OrtValue *value,
                                                int index, OrtAllocator *allocator,
                                                OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)base, (void)value, (void)index, (void)allocator, (void)cache;
    *taken = true;
    return NULL;
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    free(base);
}

/* The runtime makes one graph's kernels at a time, in the order of their nodes' ids, and an Add is
 * folded only if its id is above its product's. So the newest product of that name is its own. */
static OrtStatus *lend_addend(const Shared *shared, const char *product, const OrtValue *addend) {
    Layer *layer = find_product(&shared->products, product);
    if (!layer || !addend || layer->addend)
        return fail("the Add of '%s' has lost its product or its constant; set fold_add=0",
                    product);
    return set_addend(layer, addend);
}

OrtStatus *ORT_API_CALL create_add_kernel(void *shared, const OrtKernelInfo *info,
                                          OrtKernelImpl **created) {
    size_t product_input = own_constant(info, 0) ? 1 : 0;
    char *product = NULL;
    OrtStatus *status = copy_name(info, INPUT_NAME, product_input, &product);
    if (!status) status = lend_addend(shared, product, own_constant(info, 1 - product_input));
    free(product);
    TRY(status);

    AddKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = (AddKernel){.base = {.ort_version_supported = API_VERSION,
                                   .Compute = compute,
                                   .Release = release,
                                   .PrePackWeight = give_up_constant},
                          .product_input = product_input};
    *created = &kernel->base;
    return NULL;
}
