/* What the ways in share. */
#ifndef LOWGEMM_LLAMA_ENTRY_H
#define LOWGEMM_LLAMA_ENTRY_H

#include <stdbool.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

/* Takes NULL or why we step aside, and returns whether we joined. A reason is said once, at the
 * first call at which it can be heard. */
bool report(const char *reason);

#endif
