/* A validated matrix in some format, as the packer reads it. */
#ifndef LOWGEMM_SOURCE_H
#define LOWGEMM_SOURCE_H

#include "formats/ggml.h"

/* All that decides the packed layout. */
typedef struct {
    Encoding encoding;
    const GgmlType *ggml_type; /* or NULL */
    size_t n, k;
    bool has_order;
} Contents;

/* Packed k in [first, first + count), which is one span, of a strip's columns. */
typedef struct {
    size_t first_column, columns, first, count;
} Piece;

typedef struct Source {
    Contents contents;
    /* Fills in each column's codes, and their blocks' numbers. */
    void (*decode)(const struct Source *source, Piece piece, Decoded decoded[STRIP]);
    /* Optional: checks rows [first, end) before anything is written. */
    lowgemm_status (*check)(const struct Source *source, size_t first, size_t end);
    uint32_t *order; /* with contents.has_order, the input index of each packed k; to be freed */
    bool gathers;    /* false if that order moves nothing */
    union {
        lowgemm_groups groups;
        lowgemm_matrix matrix;
        lowgemm_ggml ggml;
    };
} Source;

/* Without `tensors` it checks none, and only the contents are of use. */
lowgemm_status lowgemm_read_source(const lowgemm_source *given, bool tensors, Source *source);

/* The same for each kind. */
lowgemm_status lowgemm_read_groups(const lowgemm_groups *given, bool tensors, Source *source);
lowgemm_status lowgemm_read_nbits(const lowgemm_nbits *given, bool tensors, Source *source);
lowgemm_status lowgemm_read_xnnpack(const lowgemm_xnnpack *given, bool tensors, Source *source);
/* Resolves the stride. */
lowgemm_status lowgemm_check_matrix_data(lowgemm_matrix *matrix);

lowgemm_status lowgemm_read_matrix(const lowgemm_matrix *given, bool tensors, Source *source);
lowgemm_status lowgemm_read_ggml(const lowgemm_ggml *given, bool tensors, Source *source);

/* MatMulNBits' widths and blocks, where 0 is the default. Gives the symmetric encoding, in fp32. */
lowgemm_status lowgemm_nbits_encoding(size_t bits, size_t block_size, Encoding *encoding);

/* The bytes that one weight row takes in each of its tensors. */
typedef struct {
    size_t codes, scales, zero_points;
} NbitsRow;

static inline NbitsRow nbits_row(const Encoding *encoding, size_t k) {
    size_t block = (size_t)encoding->block, bits = (size_t)encoding->bits,
           blocks = divide_up(k, block);
    return (NbitsRow){.codes = blocks * block * bits / 8,
                      .scales = blocks * stored_size(encoding->scales),
                      .zero_points = encoding->offsets == STORED_PACKED
                                         ? divide_up(blocks * bits, 8)
                                         : blocks * stored_size(encoding->offsets)};
}

#endif
