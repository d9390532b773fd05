/* The methods that we replace in the host's CPU device, its registration and its buffer type. */
#ifndef LOWGEMM_LLAMA_HOOKS_H
#define LOWGEMM_LLAMA_HOOKS_H

#include <stdbool.h>

void hook_host(void);

/* Whether any copy of the plug-in has done that. */
bool is_hooked(void);

#endif
