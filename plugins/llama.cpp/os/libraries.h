/* The shared libraries in this process. A host's are often loaded privately, where a plain look-up
 * of a symbol misses them. Nothing here loads a library, and those that it returns stay loaded. */
#ifndef LOWGEMM_LLAMA_LIBRARIES_H
#define LOWGEMM_LLAMA_LIBRARIES_H

#include "os/basics.h"

/* Each of these returns NULL if there is none. */

/* The caller frees it. */
char *library_path_at(size_t index);

void *open_loaded(const char *path);
void close_library(void *library);

/* The library that holds this code or static data. */
void *library_at(const void *address);

/* The CPU backend that ggml prefers among those that are loaded. */
void *cpu_library(void);

/* The CPU backend that the program is linked with. For Linux alone. */
void *linked_cpu_library(void);

/* A function of the library or of those that it needs, but never the plug-in's own. */
Function function_in(void *library, const char *name);

/* The same from any library. */
Function function_anywhere(const char *name);

bool has_several_ggmls(void);

/* Whether ggml has loaded a backend for anything but the CPU. */
bool has_backend_beside_cpu(void);

#endif
