/* Made-up weights in any format, with each tensor against a guard page. */
#ifndef LOWGEMM_CLI_SOURCES_H
#define LOWGEMM_CLI_SOURCES_H

#include "base/data.h"
#include "base/system.h"
#include "samples/formats.h"

typedef enum {
    FILL_RANDOM,  /* any codes; scales of either sign from 2^-13 to 2^-11 */
    FILL_ODD,     /* likewise, but some scales are zero or below fp16's normal range */
    FILL_EXTREME, /* each channel repeats an extreme code, far from its zero point; scales > 0 */
} Fill;

typedef struct {
    unsigned char *data; /* NULL where the format has no such tensor */
    size_t bytes;
    Guarded region;
} Tensor;

/* Start with all zeros. It can be made again and again, and keeps its memory until freed. */
typedef struct {
    const Format *format;
    size_t n, k;
    Tensor codes, scales, zero_points, g_idx;
} Source;

/* `k` must be a multiple of format->k_multiple. */
void source_make(Source *source, const Format *format, size_t n, size_t k, Fill fill,
                 Random *random);

/* A source as the library takes it. `any` points to one of the others. */
typedef struct {
    lowgemm_source any;
    lowgemm_ggml ggml;
    lowgemm_nbits nbits;
    lowgemm_xnnpack xnnpack;
} Description;

void source_describe(const Source *source, Description *to);
lowgemm_status source_pack(const Source *source, lowgemm_weights **weights);
size_t source_bytes(const Source *source);
void source_free(Source *source);

/* Sets one of a GGUF block's fp16 scales. */
void store_ggml_scale(GgmlBlockInfo info, unsigned char *block, size_t index, float value);

#endif
