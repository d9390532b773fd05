/* Arithmetic on the host's tensors. */
#ifndef LOWGEMM_LLAMA_TENSORS_H
#define LOWGEMM_LLAMA_TENSORS_H

#include <string.h>

#include "host/host.h"

static inline int64_t row_count(const ggml_tensor *tensor) {
    return tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

static inline int64_t element_count(const ggml_tensor *tensor) {
    return tensor->ne[0] * row_count(tensor);
}

/* Whether nothing lies between the elements or blocks of a row. */
static inline bool has_dense_rows(const ggml_tensor *tensor) {
    return tensor->nb[0] == ggml.type_size(tensor->type);
}

/* To lowgemm a stride of 0 means dense, and to ggml it repeats a row. */
static inline bool has_plain_rows(const ggml_tensor *tensor) {
    for (size_t axis = 1; axis < GGML_MAX_DIMS; axis++)
        if (tensor->ne[axis] > 1 && tensor->nb[axis] == 0) return false;
    return has_dense_rows(tensor);
}

/* The tensor that this one is a view of, or else itself. */
static inline const ggml_tensor *owner_of(const ggml_tensor *use) {
    return use->view_src ? use->view_src : use;
}

static inline void *address(const ggml_tensor *tensor, int64_t i0, int64_t i1, int64_t i2,
                            int64_t i3) {
    const size_t *nb = tensor->nb;
    return (char *)tensor->data + i0 * nb[0] + i1 * nb[1] + i2 * nb[2] + i3 * nb[3];
}

/* In the bytes of its owner. */
static inline size_t offset_of_row(const ggml_tensor *use, int64_t i1, int64_t i2, int64_t i3) {
    return (use->view_src ? use->view_offs : 0) + i1 * use->nb[1] + i2 * use->nb[2] +
           i3 * use->nb[3];
}

static inline bool has_sources_from(const ggml_tensor *op, size_t first) {
    for (size_t i = first; i < GGML_MAX_SRC; i++)
        if (op->src[i]) return true;
    return false;
}

static inline bool has_parameters_from(const ggml_tensor *op, size_t first) {
    for (size_t i = first; i < PARAMETERS; i++)
        if (op->op_params[i]) return true;
    return false;
}

static inline float float_parameter(const ggml_tensor *op, size_t index) {
    float value;
    memcpy(&value, &op->op_params[index], sizeof value);
    return value;
}

static inline bool is_operation(const ggml_tensor *op, const char *name) {
    return !strcmp(ggml.op_name(op->op), name);
}

/* Newer hosts leave the branches that they do not take in the graph. */
static inline bool is_skipped(const ggml_tensor *op) {
    return (op->flags & host.compute_flag) != host.compute_flag;
}

/* Graphs hold empty operations too, such as the head's in a batch that wants no logits. */
static inline bool does_nothing(const ggml_tensor *op) {
    return op->op == host.op.none || op->op == host.op.view || op->op == host.op.reshape ||
           op->op == host.op.permute || op->op == host.op.transpose || !element_count(op) ||
           is_skipped(op);
}

static inline bool is_plain_f32(const ggml_tensor *tensor) {
    return tensor->type == host.type.f32 && tensor->nb[0] == sizeof(float);
}

static inline bool have_one_shape(const ggml_tensor *a, const ggml_tensor *b) {
    return !memcmp(a->ne, b->ne, sizeof a->ne);
}

static inline bool have_one_layout(const ggml_tensor *a, const ggml_tensor *b) {
    return a->type == b->type && have_one_shape(a, b) && !memcmp(a->nb, b->nb, sizeof a->nb);
}

/* From the first byte of each to its last. */
static inline bool overlap(const ggml_tensor *a, const ggml_tensor *b) {
    const uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
    return first < second ? second - first < ggml.nbytes(a) : first - second < ggml.nbytes(b);
}

/* Rows are numbered through all the outer axes. */
static inline float *row_at(const ggml_tensor *tensor, int64_t row) {
    const int64_t *ne = tensor->ne;
    return address(tensor, 0, row % ne[1], row / ne[1] % ne[2], row / ne[1] / ne[2]);
}

static inline bool is_product(const ggml_tensor *op) {
    return op->op == host.op.mul_mat || op->op == host.op.mul_mat_id;
}

static inline bool is_rotation(const ggml_tensor *op) {
    return is_product(op) && op->op_params[PRODUCT_HINT];
}

static inline void fill(float *values, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++) values[i] = value;
}

/* As whole vectors. Never where there is a NaN. */
static inline bool are_close(const float *ours, const float *hosts, int64_t count,
                             double tolerance) {
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        const double expected = hosts[i], gap = ours[i] - expected;
        error += gap * gap;
        size += expected * expected;
    }
    return error < tolerance * tolerance * size;
}

#endif
