#include "job/tensors.h"

#include "base/errors.h"
#include "kernels/cache_types.h"

static const char *const AXES[] = {"batches", "heads", "rows", "columns"};

static bool is_empty(const lowgemm_tensor *tensor) {
    return !tensor->shape[BATCHES] || !tensor->shape[HEADS] || !tensor->shape[ROWS] ||
           !tensor->shape[COLUMNS];
}

static size_t row_bytes(const lowgemm_tensor *tensor) {
    return cell_bytes(tensor->type, tensor->shape[COLUMNS]);
}

/* From the first byte to the end of the last row. */
size_t lowgemm_extent_of(const lowgemm_tensor *tensor) {
    if (is_empty(tensor)) return 0;
    size_t extent = row_bytes(tensor);
    for (int axis = BATCHES; axis <= ROWS; axis++)
        extent += (tensor->shape[axis] - 1) * tensor->byte_strides[axis];
    return extent;
}

static lowgemm_status check_type(const char *name, const lowgemm_tensor *tensor, bool is_cache) {
    const lowgemm_type type = tensor->type;
    if (type == LOWGEMM_F32 || type == LOWGEMM_F16 || type == LOWGEMM_BF16) return LOWGEMM_OK;
    if (is_cache && type == LOWGEMM_F8_E4M3) return LOWGEMM_OK;
    if (!is_cache || !is_quantized(type))
        return FAIL(LOWGEMM_INVALID, "%s: expected the type F32, F16%s, got %d", name,
                    is_cache ? ", BF16, F8_E4M3 or one of blocks" : " or BF16", (int)type);
    if (tensor->shape[COLUMNS] % KV_BLOCK)
        return FAIL(LOWGEMM_INVALID, "%s: expected whole blocks of %d columns, got %zu", name,
                    KV_BLOCK, tensor->shape[COLUMNS]);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_resolve_tensor(const char *name, lowgemm_tensor *tensor, bool is_cache) {
    TRY(check_type(name, tensor, is_cache));
    for (int axis = BATCHES; axis <= COLUMNS; axis++)
        if (tensor->shape[axis] > smaller(MOST_TENSOR_ROWS, PTRDIFF_MAX / 16))
            return FAIL(LOWGEMM_INVALID, "%s: too many %s, %zu", name, AXES[axis],
                        tensor->shape[axis]);
    size_t dense = row_bytes(tensor);
    for (int axis = ROWS; axis >= BATCHES; axis--) {
        const size_t count = tensor->shape[axis];
        size_t *stride = &tensor->byte_strides[axis];
        *stride = count <= 1 ? 0 : *stride ? *stride : dense;
        if (count <= 1) continue;
        if (*stride > PTRDIFF_MAX / 4 / count)
            return FAIL(LOWGEMM_INVALID, "%s: %zu %s of %zu bytes overflow the address space", name,
                        count, AXES[axis], *stride);
        /* This also catches strides that count elements. */
        if (*stride < row_bytes(tensor))
            return FAIL(LOWGEMM_INVALID,
                        "%s: expected 0 or at least a row's %zu bytes between %s, got %zu", name,
                        row_bytes(tensor), AXES[axis], *stride);
        dense = *stride * count;
    }
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_axis(const char *name, const lowgemm_tensor *tensor, int axis,
                                  size_t expected, bool may_be_shared) {
    const size_t count = tensor->shape[axis];
    if (count == expected || (may_be_shared && count == 1)) return LOWGEMM_OK;
    return FAIL(LOWGEMM_INVALID, "%s: expected %s%zu %s, got %zu", name,
                may_be_shared && expected != 1 ? "1 or " : "", expected, AXES[axis], count);
}

lowgemm_status lowgemm_check_head_size(const char *name, size_t size) {
    if (size >= 1 && size <= MOST_HEAD_SIZE) return LOWGEMM_OK;
    return FAIL(size ? LOWGEMM_UNSUPPORTED : LOWGEMM_INVALID,
                "%s: expected a head size of 1 to %d, got %zu", name, MOST_HEAD_SIZE, size);
}

/* Rows are apart if each axis steps over all those with shorter strides. */
lowgemm_status lowgemm_check_rows_apart(const lowgemm_tensor *out) {
    const size_t *strides = out->byte_strides;
    for (int axis = BATCHES; axis <= ROWS && !is_empty(out); axis++) {
        size_t within = row_bytes(out);
        for (int other = BATCHES; other <= ROWS; other++)
            if (other != axis && strides[other] <= strides[axis])
                within += (out->shape[other] - 1) * strides[other];
        if (out->shape[axis] > 1 && strides[axis] < within)
            return FAIL(LOWGEMM_INVALID, "out: expected at least %zu bytes between %s, got %zu",
                        within, AXES[axis], strides[axis]);
    }
    return LOWGEMM_OK;
}

bool lowgemm_overlap(const Buffer *a, const Buffer *b) {
    const uintptr_t from_a = (uintptr_t)a->start, from_b = (uintptr_t)b->start;
    return a->bytes && b->bytes && from_a < from_b + b->bytes && from_b < from_a + a->bytes;
}

lowgemm_status lowgemm_check_buffers(const Buffer *buffers, size_t count, size_t written) {
    for (size_t i = 0; i < count; i++) {
        if (buffers[i].bytes) TRY(check_pointer(buffers[i].name, buffers[i].start));
        for (size_t j = 0; j < smaller(i, written); j++)
            if (lowgemm_overlap(&buffers[j], &buffers[i]))
                return FAIL(LOWGEMM_INVALID, "%s: overlaps %s", buffers[j].name, buffers[i].name);
    }
    return LOWGEMM_OK;
}
