/* The table that llama-bench prints by default. */
#ifndef LOWGEMM_CLI_LLAMA_TABLE_H
#define LOWGEMM_CLI_LLAMA_TABLE_H

#include <stdio.h>

enum { LABEL_BYTES = 200 };

typedef struct {
    char label[LABEL_BYTES]; /* the test, after the settings that differ among the rows */
    double speed;
} Result;

/* Returns how many rows it found, which may be none. The caller frees `*results`. */
size_t read_bench_table(FILE *output, Result **results);

#endif
