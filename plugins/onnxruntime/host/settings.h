/* What a session's options ask of the provider. */
#ifndef LOWGEMM_ORT_SETTINGS_H
#define LOWGEMM_ORT_SETTINGS_H

#include "host/host.h"

#include <stdatomic.h>

enum { MIN_BLOCK_SIZE = 16, MAX_BLOCK_SIZE = 256 };

static inline bool is_block_size(int64_t block) {
    return block >= MIN_BLOCK_SIZE && block <= MAX_BLOCK_SIZE && !(block & (block - 1));
}

typedef struct {
    Log log;
    size_t threads; /* to plan for: the runtime does not tell the size of its pool */
    bool override;  /* use `compute` wherever it can serve, whatever the accuracy level */
    lowgemm_compute compute;
    atomic_bool warn_of_refusal; /* at the next node that `compute` cannot serve */
    atomic_bool suggest_compute; /* at the next node that runs in fp32 unasked */
    bool fold_add;
    bool prepacking;
    struct { /* as the runtime's own options for fusing QDQ products have it */
        bool enabled;
        int64_t level;
        int64_t block_size; /* for weights without blocks; 0 is the default, -1 the least padding */
    } qdq;
} Settings;

OrtStatus *read_settings(const OrtSessionOptions *options, const OrtLogger *logger,
                         Settings *settings);

const char *compute_name(lowgemm_compute compute);

#endif
