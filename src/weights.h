/* Packed weights: a block of bytes with no pointers inside, and a handle that points into it.
 *
 *     header | strips | column sums | order
 */
#ifndef LOWGEMM_WEIGHTS_H
#define LOWGEMM_WEIGHTS_H

#include "allocation.h"
#include "formats/ggml.h"
#include "tiers.h"

struct lowgemm_weights {
    Layout layout;
    const Tier *tier;
    const GgmlType *ggml_type; /* or NULL */
    const uint8_t *packed;
    const float
        *column_sums;      /* of the weights, for int8_row's zero point; padded to whole strips */
    const uint32_t *order; /* the input index of each packed k, or NULL */
    uint64_t input_key;
    size_t bytes;
    Allocation owned; /* empty if the block is the caller's */
};

/* All that decides a block's layout. */
typedef struct {
    Encoding encoding;
    const GgmlType *ggml_type; /* or NULL */
    size_t n, k;
    bool has_order;
} Contents;

/* Where a block's parts lie, in bytes from its start. */
typedef struct {
    Layout layout;
    size_t strips_at, sums_at, order_at, bytes;
} BlockPlan;

lowgemm_status lowgemm_plan_block(const Contents *contents, BlockPlan *plan);

/* Checks a caller's `memory` and `memory_bytes`. */
lowgemm_status lowgemm_check_block(const void *memory, size_t given, size_t needed);

/* Writes all that is neither a strip nor a column sum. */
void lowgemm_write_frame(const Contents *contents, const BlockPlan *plan, const Tier *tier,
                         const uint32_t *order, uint8_t *block);

/* Checks the arguments `first` and `rows` of the calls that read rows back. */
lowgemm_status lowgemm_check_rows(const lowgemm_weights *weights, size_t first, size_t rows);

#endif
