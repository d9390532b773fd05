/* Times llama-server or Ollama for `bench --compare`. */
#ifndef LOWGEMM_CLI_SERVERS_H
#define LOWGEMM_CLI_SERVERS_H

#include <stdbool.h>

#include "run/llama_table.h"

typedef struct {
    double seconds;
    Result *results;
    size_t count;
    char *answer;  /* a server's, as it stands in a JSON string; or NULL */
    char *failure; /* NULL if it ran; else empty, or what a server replied */
} Outcome;

/* Whether the command is llama-server's, or `ollama run MODEL`. Dies on any other of Ollama's. */
bool is_served(const char *path, char **words);

/* Starts the server on a free port, sends it a prompt, and stops it. */
Outcome try_server(const char *path, char **words, FILE *log);

#endif
