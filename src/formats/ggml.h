/* The GGUF types. To add one, define it in its family's file and name it in this list. */
#ifndef LOWGEMM_GGML_H
#define LOWGEMM_GGML_H

#include "formats/fields.h"

/* clang-format off */
#define FOR_EACH_GGML_TYPE(X)                                     \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(IQ4_NL) X(MXFP4)    \
    X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_XS)             \
    X(TQ1_0) X(TQ2_0) X(Q2_0) X(Q1_0) X(NVFP4)                    \
    X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S)
/* clang-format on */

typedef struct {
    Encoding encoding;
    size_t block_bytes;
    size_t scale_at;   /* a stored offset follows the scale */
    size_t own_scales; /* how many a block has, if decode() and encode() see to them; else 0 */
    /* Writes the codes of a span's blocks, and their sub-scales and sub-minimums. A block of
     * 256 is a span by itself. */
    void (*decode)(const uint8_t *restrict block, size_t blocks, Decoded *restrict span);
    /* The way back for one block, whose bytes are zero but for its scale and offset. */
    void (*encode)(const uint8_t *codes, const Decoded *span, uint8_t *block);
} GgmlType;

static inline size_t weights_per_block(const GgmlType *type) {
    return larger(type->own_scales, 1) * (size_t)type->encoding.block << type->encoding.scale_shift;
}

static inline size_t bytes_of(const GgmlType *type, size_t weights) {
    return weights / weights_per_block(type) * type->block_bytes;
}

lowgemm_status lowgemm_find_ggml_type(const char *name, const GgmlType **type);
const char *lowgemm_ggml_name(const GgmlType *type);

#define DECLARE_GGML_TYPE(name) extern const GgmlType lowgemm_ggml_##name;
FOR_EACH_GGML_TYPE(DECLARE_GGML_TYPE)

/* Twice the E2M1 values of MXFP4 and NVFP4, plus 16. Their scales take the factor back. */
extern const uint8_t lowgemm_fp4_values[16];

#endif
