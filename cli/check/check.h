/* The parts of `lowgemm check`. */
#ifndef LOWGEMM_CLI_CHECK_H
#define LOWGEMM_CLI_CHECK_H

#include "options/options.h"

enum { MOST_TIERS = 16, MOST_REPORTS = 20 };

typedef struct {
    size_t passed, failed, skipped;
} Tally;

/* Whether that tier is asked for and can run here. One that cannot counts as `cases` skipped. */
bool takes_tier(const Options *options, size_t index, size_t cases, Tally *tally);

/* Counts it, and prints the first few failures. */
void record_case(Tally *tally, bool passed, const char *who, const char *doing,
                 const char *failure);

/* Each prints its failures, and a line for each tier that ran. */
Tally check_products(const Options *options);
Tally check_attention(const Options *options);

/* Each prints its failures, and one line for all the tiers. */
Tally check_floats(const Options *options);
Tally check_experts(const Options *options);
Tally check_recurrent(const Options *options);

#endif
