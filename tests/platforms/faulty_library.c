/* Linked into the `lowgemm` command, this gives the library the fault that $FAULT names, to show
 * that `check` finds it. */
#include <stdlib.h>
#include <string.h>

#include "inspect.h"

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(lowgemm_prepare);
WRAP(lowgemm_multiply);
WRAP(lowgemm_class_name);
WRAP(lowgemm_kernel_source);
WRAP(lowgemm_from_ggml);
WRAP(lowgemm_ggml_type);
WRAP(lowgemm_attention_prepare);

static size_t prepared_rows;

static bool has_fault(const char *name) {
    const char *fault = getenv("FAULT");
    return fault && !strcmp(fault, name);
}

/* As an overflow would be: only where a whole span of k meets a whole tile of 64 columns. */
static void spoil_widest_tile(const lowgemm_weights *weights, const lowgemm_output *y) {
    lowgemm_info info = {.struct_size = sizeof info};
    if (lowgemm_describe(weights, &info) || info.n < 64 || info.k < 256) return;
    ((unsigned char *)y->data)[63 * (y->type == LOWGEMM_F32 ? 4 : 2)] ^= 1;
}

lowgemm_status __wrap_lowgemm_prepare(const lowgemm_weights *weights, const lowgemm_input *x,
                                      void *scratch, size_t scratch_bytes, size_t part,
                                      size_t parts) {
    if (has_fault("overread")) (void)((volatile char *)scratch)[scratch_bytes];
    prepared_rows = x->rows;
    return __real_lowgemm_prepare(weights, x, scratch, scratch_bytes, part, parts);
}

lowgemm_status __wrap_lowgemm_multiply(const lowgemm_weights *weights, const void *scratch,
                                       size_t scratch_bytes, const lowgemm_output *y, size_t part,
                                       size_t parts) {
    lowgemm_output changed = *y;
    if (has_fault("no bias")) changed.bias = NULL;
    if (has_fault("no stride")) changed.stride = 0;
    lowgemm_status status =
        __real_lowgemm_multiply(weights, scratch, scratch_bytes, &changed, part, parts);
    if (has_fault("last bit") && prepared_rows == 1 && part == 0) *(unsigned char *)y->data ^= 1;
    if (has_fault("few-rows tile") && prepared_rows == 8 && part == 0)
        spoil_widest_tile(weights, y);
    if (has_fault("many-rows tile") && prepared_rows > 24 && part == 0)
        spoil_widest_tile(weights, y);
    return status;
}

const char *__wrap_lowgemm_class_name(size_t index) {
    const char *name = __real_lowgemm_class_name(index);
    bool just_past = !name && __real_lowgemm_class_name(index - 1);
    return just_past && has_fault("new class") ? "newcomer" : name;
}

const char *__wrap_lowgemm_kernel_source(const Tier *tier, size_t class_index,
                                         lowgemm_compute compute) {
    if (!__real_lowgemm_class_name(class_index)) return "scalar";
    return __real_lowgemm_kernel_source(tier, class_index, compute);
}

/* Loses a high bit of one sub-minimum, for the tiers and the reference alike. */
lowgemm_status __wrap_lowgemm_from_ggml(const char *type, const void *data, size_t data_bytes,
                                        size_t n, size_t k, lowgemm_weights **weights) {
    enum { Q4_K_BYTES = 144 };
    if (!has_fault("wrong decoder") || strcmp(type, "Q4_K") != 0)
        return __real_lowgemm_from_ggml(type, data, data_bytes, n, k, weights);
    unsigned char *changed = memcpy(malloc(data_bytes), data, data_bytes);
    for (size_t at = 11; at < data_bytes; at += Q4_K_BYTES) changed[at] &= 0x7f;
    lowgemm_status status = __real_lowgemm_from_ggml(type, changed, data_bytes, n, k, weights);
    free(changed);
    return status;
}

/* The library reads a name in any letter case, so this is a working type under a new name. */
const char *__wrap_lowgemm_ggml_type(size_t index) {
    const char *name = __real_lowgemm_ggml_type(index);
    return name && has_fault("new type") && !strcmp(name, "Q8_0") ? "q8_0" : name;
}

/* The reference is planned for one thread, and the tiers for more. */
lowgemm_status __wrap_lowgemm_attention_prepare(const lowgemm_attention *attention, size_t threads,
                                                void *scratch, size_t scratch_bytes) {
    lowgemm_attention changed = *attention;
    if (has_fault("no sinks")) changed.sinks = NULL;
    if (has_fault("another cap") && threads > 1) changed.softcap *= 1.000001F;
    return __real_lowgemm_attention_prepare(&changed, threads, scratch, scratch_bytes);
}
