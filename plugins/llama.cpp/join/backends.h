/* Sends a CPU backend's graphs through a runner of ours. */
#ifndef LOWGEMM_LLAMA_BACKENDS_H
#define LOWGEMM_LLAMA_BACKENDS_H

#include "graph/runner.h"

/* For a new backend. The runner ends with it. */
const Runner *hook_backend(ggml_backend *backend, bool is_quiet);

#endif
