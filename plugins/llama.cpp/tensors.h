/* Arithmetic on the host's tensors. */
#ifndef LOWGEMM_LLAMA_TENSORS_H
#define LOWGEMM_LLAMA_TENSORS_H

#include "host.h"

enum { CACHE_LINE = 64 };

static inline size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static inline char *next_line(void *memory) {
    return (char *)memory + -(uintptr_t)memory % CACHE_LINE;
}

static inline size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t most(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline int64_t row_count(const Tensor *tensor) {
    return tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

static inline int64_t element_count(const Tensor *tensor) {
    return tensor->ne[0] * row_count(tensor);
}

/* Whether nothing lies between the elements or blocks of a row. */
static inline bool has_dense_rows(const Tensor *tensor) {
    return tensor->nb[0] == ggml.type_size(tensor->type);
}

/* The tensor that this one is a view of, or else itself. */
static inline const Tensor *owner_of(const Tensor *use) {
    return use->view_src ? use->view_src : use;
}

static inline void *address(const Tensor *tensor, int64_t i0, int64_t i1, int64_t i2, int64_t i3) {
    const size_t *nb = tensor->nb;
    return (char *)tensor->data + i0 * nb[0] + i1 * nb[1] + i2 * nb[2] + i3 * nb[3];
}

/* In the bytes of its owner. */
static inline size_t offset_of_row(const Tensor *use, int64_t i1, int64_t i2, int64_t i3) {
    return (use->view_src ? use->view_offs : 0) + i1 * use->nb[1] + i2 * use->nb[2] +
           i3 * use->nb[3];
}

static inline bool has_sources_from(const Tensor *op, size_t first) {
    for (size_t i = first; i < SOURCES; i++)
        if (op->src[i]) return true;
    return false;
}

static inline bool has_parameters_from(const Tensor *op, size_t first) {
    for (size_t i = first; i < PARAMETERS; i++)
        if (op->op_params[i]) return true;
    return false;
}

/* The host plans empty operations too, such as the head's in a batch that wants no logits. */
static inline bool reads_nothing(const Tensor *op) {
    return !element_count(op) || op->op == host.op.none || op->op == host.op.view ||
           op->op == host.op.reshape || op->op == host.op.permute || op->op == host.op.transpose;
}

static inline bool is_product(const Tensor *op) {
    return op->op == host.op.mul_mat || op->op == host.op.mul_mat_id;
}

static inline void fill(float *values, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++) values[i] = value;
}

#endif
