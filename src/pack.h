/* What a format hands to the packer. */
#ifndef LOWGEMM_PACK_H
#define LOWGEMM_PACK_H

#include "weights.h"

/* A validated matrix in some format. */
typedef struct {
    Contents contents;
    const uint32_t *order; /* with contents.has_order */
    /* Optional: checks rows [first, end) before anything is written. */
    lowgemm_status (*check)(const void *context, size_t first, size_t end);
    /* Fills in the codes for packed k in [first, first + count), and their blocks' numbers. */
    void (*decode)(const void *context, size_t column, size_t first, size_t count, Span *span);
    const void *context;
} Source;

/* What is to become of a source. */
typedef struct {
    enum { MEASURE, PACK_PART, PACK_NEW } job;
    size_t *bytes;  /* MEASURE, for which a format checks no tensor */
    uint8_t *block; /* PACK_PART */
    size_t block_bytes, part, parts;
    lowgemm_weights **weights; /* PACK_NEW */
} Request;

static inline Request new_weights(lowgemm_weights **weights) {
    return (Request){.job = PACK_NEW, .weights = weights};
}

lowgemm_status lowgemm_serve(const Source *source, Request request);

/* Each format checks its public struct, and hands a Source to lowgemm_serve(). */
lowgemm_status lowgemm_read_nbits(const lowgemm_nbits *source, Request request);
lowgemm_status lowgemm_read_xnnpack(const lowgemm_xnnpack *source, Request request);
lowgemm_status lowgemm_read_matrix(const lowgemm_matrix *source, Request request);
lowgemm_status lowgemm_read_ggml(const lowgemm_ggml *source, Request request);

#endif
