/* Made-up attention: its tensors, each against an unreadable page, and its result in float64. */
#ifndef LOWGEMM_CLI_SCENE_H
#define LOWGEMM_CLI_SCENE_H

#include "base/data.h"
#include "base/system.h"

/* With a mask, some cells that no query sees hold NaN. */
typedef enum {
    MASK_NONE,
    MASK_WINDOW,    /* 0 over a sliding window, for all heads */
    MASK_SCATTERED, /* any values, and holes; one for each batch and head */
    MASK_ALIBI      /* minus the distances, with slopes */
} MaskKind;

typedef struct {
    size_t batches, kv_heads, group, queries, keys, d, dv;
    lowgemm_type k_type, v_type, q_type, mask_type, out_type;
    MaskKind mask;
    bool causal, softcap, sinks;
    bool listed;      /* the keys' cells are listed, in reverse */
    bool interleaved; /* a row's heads lie side by side, as in llama.cpp */
    bool extreme;     /* large, and all of one sign */
} Script;

/* Start with all zeros. It can be made again and again, and keeps its memory until freed. */
typedef struct {
    lowgemm_attention attention;
    size_t out_bytes;
    struct {
        Guarded q, k, v, mask, slopes, sinks, cells, out;
    } memory;
} Scene;

void scene_make(Scene *scene, const Script *script, Random *random);
void scene_free(Scene *scene);

/* The outputs, as dense floats. The caller frees them. */
float *scene_outputs(const Scene *scene);

/* The largest error of every `step`th output row, over that row's largest exact value or 1. */
double scene_error(const Scene *scene, size_t step);

/* The types of a cache by index, then NULL. */
enum { CACHE_TYPES = 10 };
const char *cache_name(size_t index);
lowgemm_type cache_type(size_t index);

bool has_blocks(lowgemm_type type);

#endif
