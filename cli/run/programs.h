/* Has other programs load the llama.cpp plug-in, or not. */
#ifndef LOWGEMM_CLI_PROGRAMS_H
#define LOWGEMM_CLI_PROGRAMS_H

#include "run/system.h"

/* The path of a file that came with this command, or NULL. The caller frees it. */
char *find_plug_in(const char *name);

/* Sets the variables by which this process's programs, and theirs, load the plug-in. */
void offer_plug_in(void);

/* Takes it out of those, whoever put it there. */
void withdraw_plug_in(void);

/* The cache's folder as an absolute path: the one given, or LOWGEMM_CACHE, or the user's usual one.
 * The caller frees it. */
char *find_cache(const char *given);

/* Has those programs keep their packed weights there. */
void offer_cache(const char *given);

#endif
