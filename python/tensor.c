#include "extension.h"

/* The C API takes no lengths, so every size comes from the buffer itself. */
bool describe_tensor(const Py_buffer *view, int type, lowgemm_tensor *tensor) {
    static const size_t UNIT_BYTES[] = {
        [LOWGEMM_F32] = 4,     [LOWGEMM_F16] = 2,    [LOWGEMM_BF16] = 2,  [LOWGEMM_Q8_0] = 34,
        [LOWGEMM_Q4_0] = 18,   [LOWGEMM_Q4_1] = 20,  [LOWGEMM_Q5_0] = 22, [LOWGEMM_Q5_1] = 24,
        [LOWGEMM_IQ4_NL] = 18, [LOWGEMM_F8_E4M3] = 1};
    if ((size_t)type >= sizeof UNIT_BYTES / sizeof *UNIT_BYTES || !UNIT_BYTES[type]) return false;
    const size_t unit_bytes = UNIT_BYTES[type], unit = unit_bytes > sizeof(float) ? 32 : 1;
    if (view->ndim != 4) return false;
    const size_t row_bytes = (size_t)(view->shape[3] * view->itemsize);
    if (row_bytes % unit_bytes ||
        (view->len && view->shape[3] > 1 && view->strides[3] != view->itemsize))
        return false;
    *tensor = (lowgemm_tensor){.data = view->buf, .type = (lowgemm_type)type};
    tensor->shape[3] = row_bytes / unit_bytes * unit;
    for (int axis = 0; axis < 3; axis++) {
        tensor->shape[axis] = (size_t)view->shape[axis];
        if (!view->len || view->shape[axis] == 1) continue;
        if (view->strides[axis] <= 0) return false;
        tensor->byte_strides[axis] = (size_t)view->strides[axis];
    }
    return true;
}
