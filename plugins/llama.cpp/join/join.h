/* Checks a host, and hooks into its CPU backend. We register no device, since a device would
 * split the graph at every product and set two thread pools against each other. */
#ifndef LOWGEMM_LLAMA_JOIN_H
#define LOWGEMM_LLAMA_JOIN_H

#include <stdbool.h>

#define SECOND_GGML_REASON "this process has a second ggml, and we serve only its first"

/* Takes the CPU backend's library, and returns NULL or why we step aside. Only the first call does
 * any work. If that hooks into the host, it sets the optional `is_first`. */
const char *join(void *library, bool *is_first);

#endif
