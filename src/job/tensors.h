/* Checks of lowgemm_tensor, for the operations that take them. */
#ifndef LOWGEMM_TENSORS_H
#define LOWGEMM_TENSORS_H

#include "base/numbers.h"

#define MOST_TENSOR_ROWS ((size_t)INT32_MAX)
enum { MOST_HEAD_SIZE = 1024 };

/* The indexes of a tensor's shape and strides. */
enum { BATCHES, HEADS, ROWS, COLUMNS };

/* Afterwards its strides are explicit, and 0 for an axis of one. Only a cache may be quantized. */
lowgemm_status lowgemm_resolve_tensor(const char *name, lowgemm_tensor *tensor, bool is_cache);

lowgemm_status lowgemm_check_axis(const char *name, const lowgemm_tensor *tensor, int axis,
                                  size_t expected, bool may_be_shared);
lowgemm_status lowgemm_check_head_size(const char *name, size_t size);
lowgemm_status lowgemm_check_rows_apart(const lowgemm_tensor *out);

static inline uint8_t *row_of(const lowgemm_tensor *tensor, size_t batch, size_t head, size_t row) {
    const size_t *strides = tensor->byte_strides;
    return (uint8_t *)tensor->data + batch * strides[BATCHES] + head * strides[HEADS] +
           row * strides[ROWS];
}

size_t lowgemm_extent_of(const lowgemm_tensor *tensor);

typedef struct {
    const char *name;
    const void *start;
    size_t bytes;
} Buffer;

static inline Buffer buffer_of(const char *name, const lowgemm_tensor *tensor) {
    return (Buffer){name, tensor->data, lowgemm_extent_of(tensor)};
}

bool lowgemm_overlap(const Buffer *a, const Buffer *b);

/* Each that has bytes needs a pointer. The first so many are written, and must overlap no other. */
lowgemm_status lowgemm_check_buffers(const Buffer *buffers, size_t count, size_t written);

#endif
