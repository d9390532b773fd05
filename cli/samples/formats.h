/* Every form of weights that the library reads, each with a name. docs/command.md lists them. */
#ifndef LOWGEMM_CLI_FORMATS_H
#define LOWGEMM_CLI_FORMATS_H

#include "inspect.h"

typedef enum { FAMILY_GGML, FAMILY_NBITS, FAMILY_XNNPACK } Family;

typedef struct {
    char name[40];
    Family family;
    size_t k_multiple; /* K must be a multiple of this */
    bool principal;    /* in the short list that has each width, block and way of scaling once */

    GgmlBlockInfo ggml; /* GGUF only; the rest is for the other families */
    size_t bits;
    size_t block_size; /* 0: one scale a channel */
    lowgemm_type scale_type;
    bool zero_points;             /* for XNNPACK: unsigned codes */
    lowgemm_type zero_point_type; /* MatMulNBits only */
    bool g_idx;                   /* MatMulNBits only */
} Format;

/* By index, then NULL. The first call builds the list, so make it from one thread. */
const Format *format_at(size_t index);
const char *format_name(size_t index);

#endif
