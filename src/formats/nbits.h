/* What reading, writing and quantizing to MatMulNBits have in common. */
#ifndef LOWGEMM_NBITS_H
#define LOWGEMM_NBITS_H

#include "kernels/layout.h"

/* Checks `bits` and `block_size`, where 0 is the default, and gives their symmetric encoding with
 * fp32 scales. */
lowgemm_status lowgemm_nbits_encoding(size_t bits, size_t block_size, Encoding *encoding);

/* The bytes that one weight row takes in each tensor. */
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
