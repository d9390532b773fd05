/* What was counted of a model, and the words for it. */
#ifndef LOWGEMM_LLAMA_TALLY_H
#define LOWGEMM_LLAMA_TALLY_H

#include "os/messages.h"

typedef struct {
    size_t tensors, taken_bytes;
    size_t float_bytes; /* among those */
    const char *how_to_quantize;
    size_t unoffered_bytes; /* matrices that we could have run, but were never given */
    bool has_other_uses;    /* some of which we did see, but the host needs their bytes */
    size_t other_bytes;     /* those of a type or form that we lack */
    char other_type[32];    /* of the largest of these */
    size_t largest_other;
    Remark remark;
    char gpu[64], matrix_unit[32]; /* what chooses its weights before us */

    size_t attention_taken, attention_left;
    size_t attention_products; /* of those left: the unfused ones whose products are ours */
    char attention_reason[200];
} Tally;

/* It calls nothing of the host's, which may have ended. */
void say_tally(const Tally *tally);

#endif
