/* The command line, and the commands that it starts. Each returns the exit status. */
#ifndef LOWGEMM_CLI_OPTIONS_H
#define LOWGEMM_CLI_OPTIONS_H

#include "lowgemm.h"

/* Numbers, or indexes into a list of names. Empty when the option was not given. */
typedef struct {
    size_t count;
    size_t items[1024];
} List;

typedef struct {
    bool quick, json, cached, attention, recurrent, compare;
    List tiers, formats, modes, types, outputs;
    List m, n, k, threads, rounds;
    List caches, queries, keys, heads, kv_heads, head_size, tokens;
    bool use_cache, clear; /* for `run` and `cache` */
    const char *folder;    /* the cache's, or NULL */
    char **program;        /* with its arguments, for `run` and `bench --compare` */
} Options;

/* Reads the null-terminated `arguments` of a command, or dies saying what is wrong. */
void parse_options(const char *command, char **arguments, Options *options);

/* Where those stop being ours: at `--`, or at the first word after `run`. NULL if they don't. */
char **program_among(const char *command, char **arguments);

/* Sets an empty list as if `text` had been given for it. */
void default_to(Options *options, List *list, const char *text);

/* An empty list selects everything. */
bool selects(const List *list, size_t item);

int run_info(Options *options);
int run_check(Options *options);
int run_bench(Options *options);

/* `run`, `cache` and `bench --compare`, which exist on Linux and Windows. */
int run_program(Options *options);
int run_cache(Options *options);
int compare_program(Options *options);

/* The parts of run_bench() for --attention and --recurrent, once threads and rounds are set. */
int bench_attention(Options *options);
int bench_recurrent(Options *options);

#endif
