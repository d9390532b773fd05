/* What LOWGEMM_LOG=2 and 3 add to the status line. */
#ifndef LOWGEMM_LLAMA_PROFILE_H
#define LOWGEMM_LLAMA_PROFILE_H

#include "ops/step.h"

/* The sums are told at exit, by kind of node. */
void profile_step(const Step *step, int64_t nanoseconds);

/* A line for the plan, and then one for each step: its stages, its row, and its nodes. */
void print_plan(const Step *steps, size_t count, size_t barriers);

#endif
