/* The attention part of `lowgemm check`. */
#ifndef LOWGEMM_CLI_CHECK_ATTENTION_H
#define LOWGEMM_CLI_CHECK_ATTENTION_H

#include "options.h"

enum { MOST_TIERS = 16, MOST_REPORTS = 20 };

typedef struct {
    size_t passed, failed, skipped;
} Tally;

/* Prints its failures and a line for each tier that ran. */
Tally check_attention(const Options *options);

#endif
