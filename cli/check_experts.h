/* The routed experts' part of `lowgemm check`. */
#ifndef LOWGEMM_CLI_CHECK_EXPERTS_H
#define LOWGEMM_CLI_CHECK_EXPERTS_H

#include "check_attention.h"

/* Prints its failures, and one line for all the tiers. */
Tally check_experts(const Options *options);

#endif
