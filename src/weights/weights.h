/* Packed weights: an image of bytes with no pointers inside, and a handle that points into it.
 *
 *     header | strips | column sums | order
 *
 * Float weights have the same handle, which points to the caller's rows.
 */
#ifndef LOWGEMM_WEIGHTS_H
#define LOWGEMM_WEIGHTS_H

#include "formats/source.h"
#include "kernels/tiers.h"
#include "platform/allocation.h"

struct lowgemm_weights {
    Layout layout;
    const Tier *tier;
    const GgmlType *ggml_type; /* or NULL */
    const uint8_t *packed;
    const float *column_sums; /* for int8_row's zero point; padded to whole strips */
    const uint32_t *order;    /* the input index of each packed k, or NULL */
    uint64_t input_key;
    size_t bytes;
    Allocation owned; /* empty if the image is the caller's */
};

static inline bool is_float(const lowgemm_weights *weights) {
    return weights->layout.row_bytes != 0;
}

/* Weights that read a float matrix in place. Nothing is checked. */
lowgemm_weights lowgemm_float_weights(const Tier *tier, lowgemm_type type, const void *data,
                                      size_t n, size_t k, size_t row_bytes);

/* A copy on the heap, for lowgemm_free(). */
lowgemm_status lowgemm_make_handle(const lowgemm_weights *own, lowgemm_weights **weights);

/* Where an image's parts lie, in bytes from its start. */
typedef struct {
    Layout layout;
    size_t strips_at, sums_at, order_at, bytes;
} ImagePlan;

lowgemm_status lowgemm_plan_image(const Contents *contents, ImagePlan *plan);

/* Checks a caller's `memory` and `memory_bytes`. */
lowgemm_status lowgemm_check_image(const void *memory, size_t given, size_t needed);

/* Writes all that is neither a strip nor a column sum. */
void lowgemm_write_frame(const Source *source, const ImagePlan *plan, const Tier *tier,
                         uint8_t *image);

/* Checks the arguments `first` and `rows` of the calls that read rows back. */
lowgemm_status lowgemm_check_rows(const lowgemm_weights *weights, size_t first, size_t rows);

#endif
