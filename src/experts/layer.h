/* A layer of routed experts, validated. A choice is one row's use of one expert. */
#ifndef LOWGEMM_EXPERTS_LAYER_H
#define LOWGEMM_EXPERTS_LAYER_H

#include "job/job.h"
#include "product/product.h"

typedef enum { UP, GATE, DOWN, MATRICES } Matrix;

typedef struct {
    Call call;
    size_t count, used;
    const int32_t *ids;
    const float *mix;
    bool skip_negative, pinned, sorts_in_stages;

    lowgemm_stack stacks[MATRICES];
    size_t widths[MATRICES]; /* each expert's outputs; 0 where there is no such matrix */
    lowgemm_fusion fusion;
    Gating gating;

    lowgemm_input x;
    lowgemm_output y;
} ExpertLayer;

/* Checks all but the rows' pointers and what they point to, and leaves y unset. */
lowgemm_status lowgemm_make_layer(const lowgemm_experts *experts, const lowgemm_input *x,
                                  ExpertLayer *layer);

lowgemm_status lowgemm_make_gating(const lowgemm_experts *e, bool has_gate, Gating *gating);

/* Checks the pointers. */
lowgemm_status lowgemm_bind_layer(ExpertLayer *layer, const lowgemm_output *y);

lowgemm_status lowgemm_check_layer_rows(const Call *call, size_t part, size_t parts);

static inline size_t choices_of(const ExpertLayer *layer) {
    return layer->x.rows * layer->used;
}

/* The matrix whose products become y. */
static inline Matrix last_matrix(const ExpertLayer *layer) {
    return layer->widths[DOWN] ? DOWN : UP;
}

static inline bool is_gated(const ExpertLayer *layer) {
    return layer->widths[GATE] || layer->fusion;
}

/* Whether up's products are not yet y. */
static inline bool has_hidden_rows(const ExpertLayer *layer) {
    return layer->widths[DOWN] || is_gated(layer) || layer->gating.activation;
}

static inline size_t columns_of_y(const ExpertLayer *layer) {
    return layer->widths[DOWN] ? layer->widths[DOWN] : layer->widths[UP] / (layer->fusion ? 2 : 1);
}

/* The matrix whose prepared rows this one reads. */
static inline Matrix input_of(const ExpertLayer *layer, Matrix matrix) {
    const bool shares = matrix == GATE && layer->stacks[GATE].weights->input_key ==
                                              layer->stacks[UP].weights->input_key;
    return shares ? UP : matrix;
}

static inline bool has_own_input(const ExpertLayer *layer, Matrix matrix) {
    return layer->widths[matrix] && input_of(layer, matrix) == matrix;
}

/* Some rows times one expert's matrix. */
static inline Product product_of(const ExpertLayer *layer, Matrix matrix, size_t expert,
                                 size_t rows) {
    Product product = whole_product(layer->stacks[matrix].weights, layer->x.compute, rows);
    product.columns = layer->widths[matrix];
    product.first_column = expert * product.columns;
    return product;
}

#endif
